#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "base/json.h"

namespace reprise::bench {

struct LoggedRequest {
  size_t line = 0;
  std::string path;
  Json body;
};

/// Reads JSON Lines, plain or compressed, one line at a time. A line is a request body, or an
/// object with `path` and `body`. Throws Error, naming the line, at one that is neither.
void read_request_log(const std::string& file, const std::function<void(LoggedRequest)>& take);

}  // namespace reprise::bench
