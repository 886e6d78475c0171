// LFM2: short gated convolutions, with attention in a few layers.
#include "engine/arch/architectures.h"

namespace reprise::arch {

ModelSpec read_lfm2(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kHalves);
  spec.attention.normalizes = true;
  spec.final_norm = "token_embd_norm";
  spec.taps = settings.count("shortconv.l_cache");
  for (size_t layer = 0; const bool convolves : layers_without_attention(settings, spec))
    spec.layers[layer++].mixer = convolves ? Mixer::kConvolution : Mixer::kAttention;
  return spec;
}

ModelSpec read_lfm2moe(Settings& settings) {
  ModelSpec spec = read_lfm2(settings);
  read_experts(settings, spec, settings.optional_count("leading_dense_block_count"));
  spec.experts.gating = read_gating(settings, Gating::kSoftmax);
  if (spec.experts.gating != Gating::kSigmoid) settings.refuse("expert_gating_func");
  return spec;
}

}  // namespace reprise::arch
