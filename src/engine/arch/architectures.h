// Each architecture reads its settings into a `ModelSpec`, and throws Error where it cannot.
#pragma once

#include "engine/arch/settings.h"
#include "engine/arch/spec.h"

namespace reprise::arch {

/// What all have in common: layers of attention and SwiGLU, which an architecture then alters.
/// With a `window_period`, the file may name a sliding window. Unless it also says which layers
/// slide, all do but the last of each period.
ModelSpec read_transformer(Settings& settings, Pairing pairing, size_t window_period = 0);
/// Gives experts to the layers from `first_layer` on.
void read_experts(Settings& settings, ModelSpec& spec, size_t first_layer = 0);

ModelSpec read_llama(Settings& settings);
ModelSpec read_smollm3(Settings& settings);
ModelSpec read_mistral3(Settings& settings);
ModelSpec read_qwen2(Settings& settings);
ModelSpec read_qwen3(Settings& settings);
ModelSpec read_qwen3moe(Settings& settings);
ModelSpec read_qwen35(Settings& settings);
ModelSpec read_qwen35moe(Settings& settings);
ModelSpec read_granite(Settings& settings);
ModelSpec read_lfm2(Settings& settings);
ModelSpec read_lfm2moe(Settings& settings);
ModelSpec read_gemma3(Settings& settings);
ModelSpec read_gemma4(Settings& settings);
ModelSpec read_gpt_oss(Settings& settings);

}  // namespace reprise::arch
