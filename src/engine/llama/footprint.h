#pragma once

#include <ggml.h>

#include <cstddef>
#include <filesystem>

#include "model/footprint.h"

namespace reprise::llama {

/// What a model would take in memory. Reads no weights, so a file with only a header and a hole
/// will do. Throws Error if libllama cannot run the model.
Footprint measure(const std::filesystem::path& model, ggml_type kv_type);

}  // namespace reprise::llama
