// Qwen3.5 and later: most layers are Gated DeltaNets, and the rest have gated attention.
#include "engine/arch/architectures.h"

namespace reprise::arch {

ModelSpec read_qwen35(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kHalves);
  spec.attention.normalizes = true;
  spec.attention.is_gated = true;
  spec.feed_forward_norm = "post_attention_norm";
  spec.attention.rope.interleave_axes(settings);

  const size_t interval = settings.count("full_attention_interval", 4);
  const std::vector<double> recurs =
      settings.per_layer("attention.recurrent_layers", spec.layers.size());
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    if (recurs.empty() ? (layer + 1) % interval != 0 : recurs[layer] != 0)
      spec.layers[layer].mixer = Mixer::kDeltaRule;
  }
  spec.draft_layers = settings.optional_count("nextn_predict_layers");
  if (spec.draft_layers >= spec.layers.size()) settings.reject("nextn_predict_layers");
  spec.layers.resize(spec.layers.size() - spec.draft_layers);

  // The keys' names are Mamba's.
  DeltaRuleSpec& delta = spec.delta_rule;
  spec.taps = settings.count("ssm.conv_kernel");
  delta.key_heads = settings.count("ssm.group_count");
  delta.value_heads = settings.count("ssm.time_step_rank");
  delta.key_size = delta.value_size = settings.count("ssm.state_size");
  if (settings.count("ssm.inner_size") != delta.values()) settings.reject("ssm.inner_size");
  return spec;
}

ModelSpec read_qwen35moe(Settings& settings) {
  ModelSpec spec = read_qwen35(settings);
  read_experts(settings, spec);
  spec.experts.shared_intermediate_size =
      settings.count("expert_shared_feed_forward_length", spec.layers.front().intermediate_size);
  spec.experts.gates_shared = true;
  return spec;
}

}  // namespace reprise::arch
