// Granite: a Llama with four multipliers, dense or with experts. Granite 4 has Mamba2 in most
// layers.
#include "engine/arch/architectures.h"

namespace reprise::arch {

ModelSpec read_granite(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kNeighbours);
  spec.embedding_scale = settings.factor("embedding_scale");
  spec.residual_scale = settings.factor("residual_scale");
  spec.logit_scale = 1 / settings.factor("logit_scale");
  if (settings.number("attention.scale").value_or(0) != 0)
    spec.attention.scoring.divisor = 1 / settings.factor("attention.scale");
  // Granite's converter uses this flag to say whether there are positions at all.
  for (LayerSpec& layer : spec.layers)
    layer.rotates = settings.number("rope.scaling.finetuned") != 0;

  // Dense models name the width of their one feed-forward as that of a shared expert too.
  const size_t shared_intermediate_size =
      settings.optional_count("expert_shared_feed_forward_length");
  if (settings.optional_count("expert_count") == 0) return spec;
  read_experts(settings, spec);
  spec.experts.shared_intermediate_size = shared_intermediate_size;
  return spec;
}

ModelSpec read_granite_hybrid(Settings& settings) {
  ModelSpec spec = read_granite(settings);
  read_linear_attention(settings, spec, Mixer::kMamba2);
  for (size_t layer = 0; const bool recurs : layers_without_attention(settings, spec))
    spec.layers[layer++].mixer = recurs ? Mixer::kMamba2 : Mixer::kAttention;
  return spec;
}

}  // namespace reprise::arch
