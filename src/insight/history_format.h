// A history as it is saved, which docs/formats.md specifies.
#pragma once

#include "insight/history.h"

namespace reprise::insight {

/// Leaves out the branches of unlisted owners.
Json encode_history(const History& history);

/// Adds the branches of `encode_history` to `history`. Throws Json::exception if they are not.
void decode_history(const Json& saved, History& history);

}  // namespace reprise::insight
