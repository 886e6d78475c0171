#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/stable_file.h"
#include "model/tensor.h"

namespace reprise {

/// A safetensors file's tensors, by name. Throws Error unless all are F32, F16 or BF16.
std::vector<std::pair<std::string, TensorView>> read_safetensors(const StableFile& file);

}  // namespace reprise
