#pragma once

#include <cstddef>
#include <memory>

#include "engine/cuda/fitting.h"

namespace reprise::cuda {

/// The GPU that a back end is for.
struct Target {
  /// If null, the back end takes no memory and reads no matrix, and can only describe itself.
  Device* device = nullptr;
  DeviceInfo info;
  size_t free_bytes = 0;
  size_t most_step_tokens = 0;
};

/// `needs` has no weights and buffers yet.
std::unique_ptr<layers::Backend> make_backend(Needs needs, Target target, EngineOptions options);

}  // namespace reprise::cuda
