#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "engine/arch/spec.h"
#include "engine/engine.h"
#include "engine/options.h"

namespace reprise::cuda {

/// Overrides what the engine would choose by the GPU, so that a small model takes the kernels that
/// a large one would. It changes no result.
struct Tuning {
  std::optional<size_t> step_tokens;
  std::optional<int> processors;
};

/// Whether this build has the engine, and the machine a GPU that it can start on.
bool is_available();

/// Runs a decoder on an NVIDIA GPU, straight over pages in its memory. A token's logits have the
/// same bits whatever the batch, the chunks, or the place of the experts.
///
/// Throws Error if there is no such GPU, if it cannot run the model, or if the file changes while
/// it is loaded. `spec` is the file's, or has only its first layers.
std::unique_ptr<Engine> make_engine(const GgufFile& file, arch::ModelSpec spec,
                                    const EngineOptions& options, const Tuning& tuning = {});

/// What `make_engine` would give, without reading a matrix. Unless it is for `this_gpu`, it needs
/// none, and plans for one with `options.gpu_bytes`.
EngineInfo plan_engine(const GgufFile& file, const EngineOptions& options, bool this_gpu = true);

}  // namespace reprise::cuda
