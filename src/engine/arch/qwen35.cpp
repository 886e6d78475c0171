// Qwen3-Next, Qwen3.5 and later: most layers are Gated DeltaNets, and the rest have gated
// attention.
#include <fmt/format.h>

#include "engine/arch/architectures.h"

namespace reprise::arch {
namespace {

ModelSpec read_qwen_hybrid(Settings& settings, bool has_experts) {
  ModelSpec spec = read_transformer(settings, Pairing::kHalves);
  spec.attention.normalizes = true;
  spec.attention.is_gated = true;
  spec.feed_forward_norm = "post_attention_norm";

  const size_t interval = settings.count("full_attention_interval", 4);
  const std::vector<double> recurs =
      settings.per_layer("attention.recurrent_layers", spec.layers.size());
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    if (recurs.empty() ? (layer + 1) % interval != 0 : recurs[layer] != 0)
      spec.layers[layer].mixer = Mixer::kDeltaRule;
  }
  read_linear_attention(settings, spec, Mixer::kDeltaRule);
  if (has_experts) {
    read_experts(settings, spec);
    spec.experts.shared_intermediate_size =
        settings.count("expert_shared_feed_forward_length", spec.layers.front().intermediate_size);
    spec.experts.gates_shared = true;
  }

  // Some files count the head as a layer, and leave its tensors out.
  std::optional<LayerSpec> head = drop_prediction_layers(settings, spec);
  if (head &&
      settings.file().tensor(fmt::format("blk.{}.nextn.eh_proj.weight", spec.layers.size()))) {
    head->mixer = Mixer::kAttention;
    spec.draft_head = head;
  }
  return spec;
}

// Its converter reorders the value heads, so that they take the key heads in turn.
ModelSpec as_qwen35(Settings& settings, ModelSpec spec) {
  spec.linear.key_run = 1;
  spec.attention.rope.interleave_axes(settings);
  return spec;
}

}  // namespace

ModelSpec read_qwen3next(Settings& settings) {
  return read_qwen_hybrid(settings, true);
}

ModelSpec read_qwen35(Settings& settings) {
  return as_qwen35(settings, read_qwen_hybrid(settings, false));
}

ModelSpec read_qwen35moe(Settings& settings) {
  return as_qwen35(settings, read_qwen_hybrid(settings, true));
}

}  // namespace reprise::arch
