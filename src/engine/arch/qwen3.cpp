// Qwen 2 to 3, in which every layer attends.
#include "engine/arch/architectures.h"

namespace reprise::arch {

ModelSpec read_qwen2(Settings& settings) {
  // Their configurations name a window and switch it off.
  settings.ignore({"attention.sliding_window"});
  return read_transformer(settings, Pairing::kHalves);
}

ModelSpec read_qwen3(Settings& settings) {
  ModelSpec spec = read_qwen2(settings);
  spec.attention.normalizes = true;
  spec.embeds = embeds_last_token(settings.file());
  if (spec.embeds) settings.ignore({"pooling_type"});
  return spec;
}

ModelSpec read_qwen3moe(Settings& settings) {
  ModelSpec spec = read_qwen3(settings);
  read_experts(settings, spec);
  return spec;
}

}  // namespace reprise::arch
