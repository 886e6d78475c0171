#pragma once

#include <filesystem>
#include <memory>

#include "engine/engine.h"
#include "engine/options.h"

namespace reprise::llama {

/// Runs any model that libllama runs, on any device that it has. A restored state is exact, but
/// libllama's rounding depends on the batch and on the other sequences in its context.
///
/// Throws Error if the model cannot be run or does not fit.
std::unique_ptr<Engine> make_engine(const std::filesystem::path& model,
                                    const EngineOptions& options);

inline ggml_type kv_type_of(const EngineOptions& options) {
  return options.kv_type.value_or(GGML_TYPE_F16);
}

}  // namespace reprise::llama
