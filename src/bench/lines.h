#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace reprise::bench {

/// Hands on each line that is not blank, with its number, from a plain or gzipped file. Throws
/// Error.
void read_lines(const std::string& file,
                const std::function<void(size_t number, std::string_view line)>& take);

}  // namespace reprise::bench
