// gpt-oss: every other layer sees a short window, attention has sinks, and experts have biases.
#include "engine/arch/architectures.h"

namespace reprise::arch {

ModelSpec read_gpt_oss(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kHalves, 2);
  if (spec.sliding.window == 0) settings.reject("attention.sliding_window");
  if (spec.sliding.head_size != spec.attention.head_size)
    settings.refuse("attention.key_length_swa");
  settings.require_tensor("output.weight");
  spec.sliding.rope = spec.attention.rope;
  spec.attention.has_sinks = spec.sliding.has_sinks = true;
  spec.feed_forward_norm = "post_attention_norm";
  spec.glu = Glu::kClamped;
  read_experts(settings, spec);
  spec.experts.has_biases = true;
  return spec;
}

}  // namespace reprise::arch
