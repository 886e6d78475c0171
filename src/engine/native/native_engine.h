#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "engine/engine.h"
#include "engine/native/kernels.h"
#include "engine/options.h"
#include "model/gguf_file.h"

namespace reprise::native {

/// How many tokens a step of this model takes.
size_t step_tokens(const arch::ExpertSpec& experts);

/// Runs a decoder on the CPU, straight over the cache's pages. With the same kernels, a
/// token's logits have the same bits whatever the batch, the chunks or the threads.
///
/// The engine keeps its own copy of the weights. Throws Error if it cannot run the model, or if the
/// file changes while they are loaded.
std::unique_ptr<Engine> make_engine(const GgufFile& file, size_t threads,
                                    std::optional<ggml_type> kv_type = {},
                                    const Kernels& kernels = *supported_kernels().front());

/// The same for a `spec` that has only the file's first layers.
std::unique_ptr<Engine> make_engine(const GgufFile& file, arch::ModelSpec spec, size_t threads);

/// The same, but with `options.weight_files` the weights are mapped from a file that is repacked
/// once. `file` must then outlive the engine, which repacks a damaged weight file from it.
std::unique_ptr<Engine> make_engine(const GgufFile& file, const EngineOptions& options,
                                    const Kernels& kernels = *supported_kernels().front());

}  // namespace reprise::native
