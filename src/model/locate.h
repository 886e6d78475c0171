#pragma once

#include <filesystem>
#include <string>

namespace reprise {

/// The GGUF file for what a user calls a model: a file, `folder[:quant]` or `owner/repo[:quant]`.
/// Downloads it, and imports safetensors into `cache_folder`, where that has not been done yet.
/// Throws Error.
std::filesystem::path locate_model(const std::string& name,
                                   const std::filesystem::path& cache_folder);

}  // namespace reprise
