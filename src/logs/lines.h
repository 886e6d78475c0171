#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace reprise::logs {

/// A line of a file, or a JSON value that starts on one.
struct Line {
  size_t number = 0;
  std::string_view text;
  /// Why its text is left out, or empty.
  std::string fault;
};

/// The fault of one that is past `kMaxRecordBytes`.
std::string too_long();

/// Hands on each line of a `LogFile` that is not blank. Throws Error.
void read_lines(const std::string& path, const std::function<void(const Line&)>& take);

/// Throws Error if the line has a fault or is no JSON.
Json parse_line(const Line& line);

}  // namespace reprise::logs
