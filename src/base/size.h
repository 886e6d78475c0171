// Byte counts as people write them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace reprise {

/// Reads `512MiB`, `1.5 gb`, `8G` (binary) or plain bytes. Throws Error on anything else.
size_t parse_size(std::string_view text);

/// Writes `22.5 KiB`.
std::string format_size(size_t bytes);

}  // namespace reprise
