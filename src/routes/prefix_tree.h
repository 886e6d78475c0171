#pragma once

#include <string>

#include "base/json.h"
#include "serving/local_model.h"

namespace reprise {

/// What a tenant has in memory and on disk, as spans of tokens between forks and changes of tier.
/// Text that came only with a salt or `store: false` is left out.
Json prefix_tree(LocalModel& local, const std::string& tenant);

}  // namespace reprise
