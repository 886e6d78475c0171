// Weights of a quantised type that has no kernels are held as Q8_0.
#pragma once

#include <cstddef>
#include <set>
#include <vector>

#include "model/tensor.h"

namespace reprise::quants {

ggml_type held_type(ggml_type type);

/// Gives `out` so many rows in their held type. Throws Error if the file cannot be read.
void read_held_rows(const TensorView& source, size_t first, size_t count,
                    std::vector<std::byte>& out);

/// Logs which of a model's `types` are held as another.
void log_converted(const std::set<ggml_type>& types);

}  // namespace reprise::quants
