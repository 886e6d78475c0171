#pragma once

#include <cstddef>

#include "engine/llama/library.h"
#include "engine/options.h"
#include "model/footprint.h"

namespace reprise::llama {

constexpr size_t kStepTokens = 512;

/// Where a model and its context go, and how large that context is. libllama allocates all of it
/// at the start.
struct Placement {
  /// Without `options.context`, takes the longest that fits. Throws Error, with the sizes and the
  /// flag to change, if the model does not fit in `memory` and the library's GPUs.
  static Placement choose(const Footprint& model, const EngineOptions& options,
                          const Library& library, size_t memory);

  /// The output matrix counts as one more layer.
  size_t gpu_layers = 0;
  /// The most tokens of one sequence, and of all together.
  size_t context = 0;
  size_t cells = 0;
  size_t sequences = 0;
  size_t context_bytes = 0;
  size_t host_bytes = 0;
};

}  // namespace reprise::llama
