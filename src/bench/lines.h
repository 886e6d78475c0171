#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace reprise::bench {

struct Line {
  size_t number = 0;
  std::string_view text;
  /// How much of the file has been read, as it lies on the disk.
  size_t file_bytes = 0;
  /// It is over `kMaxLineBytes`, and its text is left out.
  bool too_long = false;
};

constexpr size_t kMaxLineBytes = size_t{128} << 20U;

/// Hands on each line that is not blank, from a plain or gzipped file. Throws Error.
void read_lines(const std::string& file, const std::function<void(const Line&)>& take);

/// Throws Error if the line is too long or no JSON.
Json parse_line(const Line& line);

}  // namespace reprise::bench
