// Llama and Mistral, and those that differ from them in a detail.
#include "engine/arch/architectures.h"

namespace reprise::arch {

ModelSpec read_llama(Settings& settings) {
  // Early Mistrals name a window that they were not trained to need. libllama ignores it too.
  settings.ignore({"attention.sliding_window"});
  return read_transformer(settings, Pairing::kNeighbours);
}

ModelSpec read_smollm3(Settings& settings) {
  ModelSpec spec = read_llama(settings);
  for (size_t layer = 3; layer < spec.layers.size(); layer += 4) spec.layers[layer].rotates = false;
  return spec;
}

ModelSpec read_mistral3(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kNeighbours);
  spec.rope.cancel_yarn_gain(settings.number("rope.scaling.yarn_log_multiplier").value_or(0));
  Scoring& scoring = spec.attention.scoring;
  scoring.temperature =
      static_cast<float>(settings.number("attention.temperature_scale").value_or(0));
  scoring.span = settings.count("rope.scaling.original_context_length", spec.context);
  return spec;
}

}  // namespace reprise::arch
