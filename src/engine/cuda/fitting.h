// Decides how a model uses a GPU's memory. None of it changes a result.
#pragma once

#include <cstddef>

#include "engine/cuda/workspace.h"
#include "engine/options.h"

namespace reprise::cuda {

struct Fit {
  size_t step_tokens = 0;
  size_t working_bytes = 0;
  /// For weights, the sequences' state and pages.
  size_t bytes = 0;
};

/// Sizes the steps and places the experts, on a GPU with `free_bytes`. Throws Error if the model
/// does not fit even with all experts in main memory.
Fit fit(Needs& needs, const DeviceInfo& device, size_t free_bytes, const EngineOptions& options,
        size_t most_step_tokens);

}  // namespace reprise::cuda
