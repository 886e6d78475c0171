#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "base/json.h"
#include "bench/lines.h"

namespace reprise::bench {

struct LoggedRequest {
  size_t line = 0;
  std::string path;
  Json body;
  /// Null where the line has none.
  Json time;
  Json response;
};

/// Throws Error if it is no request.
LoggedRequest read_logged_request(const Line& line);

/// Reads JSON Lines, plain or gzipped, one line at a time. A line is a request body, or an object
/// with `path` and `body`. Throws Error, naming the line, at one that is neither.
void read_request_log(const std::string& file, const std::function<void(LoggedRequest)>& take);

}  // namespace reprise::bench
