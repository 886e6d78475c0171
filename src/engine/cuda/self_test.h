#pragma once

#include "engine/options.h"
#include "model/gguf_file.h"

namespace reprise::cuda {

/// Runs the model's first layers, which have one of each kind. The last tokens of a prefill must
/// have the bits that they get one by one, and agree with the native engine. Returns how far they
/// are from that, as a share of the logits' length. Throws Error if either fails.
float run_self_test(const GgufFile& file, const EngineOptions& options);

}  // namespace reprise::cuda
