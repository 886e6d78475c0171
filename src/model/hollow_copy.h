#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>

namespace reprise {

/// Writes the header of the GGUF file `name` to `target`, with a hole in place of its weights.
/// `read_start` gives that many of the file's first bytes, or all that it has. Throws Error.
void write_hollow_copy(const std::string& name, const std::filesystem::path& target,
                       const std::function<std::string(size_t size)>& read_start);

}  // namespace reprise
