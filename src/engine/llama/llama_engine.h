#pragma once

#include <memory>
#include <optional>

#include "engine/engine.h"
#include "engine/llama/tuning.h"
#include "engine/options.h"
#include "model/gguf_file.h"

namespace reprise::llama {

/// Runs any model that libllama runs, on any device that it has. A restored state is exact, but
/// libllama's rounding depends on the batch and on the other sequences in its context.
///
/// The engine keeps its own copy of the weights. Throws Error if the model cannot be run or does
/// not fit, or if the file changes while they are loaded. Without `tuning`, it chooses one for its
/// back end.
std::unique_ptr<Engine> make_engine(const GgufFile& file, const EngineOptions& options,
                                    const std::optional<Tuning>& tuning = {});

/// False for a model of which libllama copies only whole sequences, and aborts otherwise. Its
/// engine must be given no pages.
bool has_pages(const GgufFile& file);

inline ggml_type kv_type_of(const EngineOptions& options) {
  return options.kv_type.value_or(GGML_TYPE_F16);
}

}  // namespace reprise::llama
