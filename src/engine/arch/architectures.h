// Each architecture reads its settings into a `ModelSpec`, and throws Error where it cannot.
#pragma once

#include <optional>
#include <vector>

#include "engine/arch/settings.h"
#include "engine/arch/spec.h"

namespace reprise::arch {

/// What all have in common: layers of attention and SwiGLU, which an architecture then alters.
/// With a `window_period`, the file may name a sliding window. Unless it also says which layers
/// slide, all do but the last of each period.
ModelSpec read_transformer(Settings& settings, Pairing pairing, size_t window_period = 0);
/// Gives experts to the layers from `first_layer` on.
void read_experts(Settings& settings, ModelSpec& spec, size_t first_layer = 0);
/// DeepSeek's ways to choose and weigh experts, and to count the shared ones.
void read_routing(Settings& settings, ExpertSpec& experts);
Gating read_gating(Settings& settings, Gating otherwise);
/// The sizes of Gated DeltaNet or Mamba2, which go by Mamba's names.
void read_linear_attention(Settings& settings, ModelSpec& spec, Mixer mixer);
/// Takes the multi-token prediction layers off `spec.layers`, which must be complete. Returns the
/// first, if there is one.
std::optional<LayerSpec> drop_prediction_layers(Settings& settings, ModelSpec& spec);
/// For each layer, whether the file gives it no KV heads.
std::vector<bool> layers_without_attention(Settings& settings, const ModelSpec& spec);

ModelSpec read_llama(Settings& settings);
ModelSpec read_smollm3(Settings& settings);
ModelSpec read_mistral3(Settings& settings);
ModelSpec read_qwen2(Settings& settings);
ModelSpec read_qwen3(Settings& settings);
ModelSpec read_qwen3moe(Settings& settings);
ModelSpec read_qwen35(Settings& settings);
ModelSpec read_qwen35moe(Settings& settings);
ModelSpec read_qwen3next(Settings& settings);
ModelSpec read_qwen4exp(Settings& settings);
ModelSpec read_granite(Settings& settings);
ModelSpec read_granite_hybrid(Settings& settings);
ModelSpec read_nemotron_h(Settings& settings);
ModelSpec read_deepseek2(Settings& settings);
ModelSpec read_lfm2(Settings& settings);
ModelSpec read_lfm2moe(Settings& settings);
ModelSpec read_gemma3(Settings& settings);
ModelSpec read_gemma4(Settings& settings);
ModelSpec read_gpt_oss(Settings& settings);

}  // namespace reprise::arch
