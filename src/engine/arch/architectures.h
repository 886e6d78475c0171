// Each architecture reads its settings into a `ModelSpec`, and throws Error where it cannot.
#pragma once

#include "engine/arch/settings.h"
#include "engine/arch/spec.h"

namespace reprise::arch {

/// What all have in common: layers of attention and SwiGLU, which an architecture then alters.
ModelSpec read_transformer(Settings& settings, Pairing pairing);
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

}  // namespace reprise::arch
