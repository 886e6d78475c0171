// Nemotron-H: a layer is Mamba2, attention without positions, or a feed-forward, and never two.
#include "engine/arch/architectures.h"

namespace reprise::arch {

ModelSpec read_nemotron_h(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kNeighbours);
  if (!settings.number("attention.layer_norm_rms_epsilon")) {
    spec.norm_epsilon =
        static_cast<float>(settings.number("attention.layer_norm_epsilon").value_or(1e-5));
  }
  spec.glu = Glu::kSquaredRelu;
  spec.feed_forward_norm = "attn_norm";
  read_linear_attention(settings, spec, Mixer::kMamba2);
  for (size_t index = 0; const bool recurs : layers_without_attention(settings, spec)) {
    LayerSpec& layer = spec.layers[index++];
    layer.rotates = false;
    layer.has_feed_forward = layer.intermediate_size > 0;
    if (recurs) layer.mixer = Mixer::kMamba2;
    if (layer.has_feed_forward) layer.mixer = Mixer::kNone;
  }
  drop_prediction_layers(settings, spec);
  if (settings.optional_count("expert_count") == 0) return spec;

  read_experts(settings, spec);
  read_routing(settings, spec.experts);
  spec.experts.gating = read_gating(settings, Gating::kSigmoid);
  spec.experts.shared_intermediate_size = settings.count("expert_shared_feed_forward_length");
  spec.experts.latent_size = settings.optional_count("moe_latent_size");
  return spec;
}

}  // namespace reprise::arch
