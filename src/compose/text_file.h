#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace reprise::compose {

constexpr size_t kMaxTextFileBytes = size_t{1} << 20U;

/// A file's text without a byte-order mark, and with plain line feeds. Throws Error, with words
/// that follow the file's name, unless it is a regular file of UTF-8 within the limit.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace reprise::compose
