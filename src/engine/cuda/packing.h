// Repacks the rows of a GGUF file as `weight_layout.h` describes.
#pragma once

#include <cstddef>

#include "engine/cuda/weight_layout.h"
#include "model/tensor.h"

namespace reprise::cuda {

/// All but its `data`.
Matrix plan_matrix(const TensorView& source);

/// Writes so many panels from `first` on. Throws Error if the file cannot be read.
void pack_panels(const TensorView& source, size_t first, size_t count, std::byte* out);

}  // namespace reprise::cuda
