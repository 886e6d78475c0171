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
  const std::vector<double> rotates =
      settings.per_layer("attention.rope_pattern", spec.layers.size());
  for (size_t layer = 0; layer < spec.layers.size(); ++layer)
    spec.layers[layer].rotates = rotates.empty() ? layer % 4 != 3 : rotates[layer] != 0;
  return spec;
}

ModelSpec read_mistral3(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kNeighbours);
  spec.attention.rope.cancel_yarn_gain(
      settings.number("rope.scaling.yarn_log_multiplier").value_or(0));
  Scoring& scoring = spec.attention.scoring;
  scoring.temperature =
      static_cast<float>(settings.number("attention.temperature_scale").value_or(0));
  scoring.span = settings.count("rope.scaling.original_context_length", spec.context);
  return spec;
}

}  // namespace reprise::arch
