#pragma once

#include "cache/disk/index.h"
#include "cache/disk/settings.h"
#include "cache/tier.h"

namespace reprise::disk {

/// Takes a few searches of the index for each page of the query, whatever else is stored.
Found look_up(Index& index, const Settings& settings, const Query& query);

}  // namespace reprise::disk
