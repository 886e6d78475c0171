#pragma once

#include <string>

#include "base/json.h"
#include "serving/served_model.h"

namespace reprise {

/// `/v1/cache/tree`: what a tenant has in memory and on disk, as spans of tokens between forks and
/// changes of tier. Text that came only with a salt or `store: false` is left out.
Json cache_tree(ServedModel& served, const std::string& tenant);

}  // namespace reprise
