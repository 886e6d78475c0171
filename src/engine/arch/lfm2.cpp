// LFM2: short gated convolutions, with attention in a few layers.
#include "engine/arch/architectures.h"

namespace reprise::arch {

ModelSpec read_lfm2(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kHalves);
  spec.attention.normalizes = true;
  spec.final_norm = "token_embd_norm";
  spec.taps = settings.count("shortconv.l_cache");
  const std::vector<double> kv_heads =
      settings.per_layer("attention.head_count_kv", spec.layers.size());
  for (size_t layer = 0; layer < kv_heads.size(); ++layer) {
    if (kv_heads[layer] == 0) spec.layers[layer].mixer = Mixer::kConvolution;
  }
  return spec;
}

ModelSpec read_lfm2moe(Settings& settings) {
  constexpr size_t kSigmoidFunction = 2;
  ModelSpec spec = read_lfm2(settings);
  read_experts(settings, spec, settings.optional_count("leading_dense_block_count"));
  const size_t function = settings.count("expert_gating_func");
  if (function > kSigmoidFunction) settings.reject("expert_gating_func");
  if (function != kSigmoidFunction) settings.refuse("expert_gating_func");
  spec.experts.gating = Gating::kSigmoid;
  return spec;
}

}  // namespace reprise::arch
