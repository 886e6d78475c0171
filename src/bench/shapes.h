// `bench shape`: files with the true shapes of well-known models, and random weights. Their replies
// are noise, but they take as long to run as the real ones.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace reprise::bench {

/// All of them, for a message.
std::string shape_names();

/// Whether the `NAME` of `NAME[:TYPE]` is a shape's.
bool is_shape(std::string_view model);

/// Keeps only the first `layers` layers, and that share of the vocabulary, unless it is 0. The type
/// is Q4_K if `model` gives none. Throws Error.
void write_shape(std::string_view model, size_t layers, const std::filesystem::path& path);

}  // namespace reprise::bench
