#include "engine/arch/spec.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "base/text.h"
#include "engine/arch/architectures.h"

namespace reprise::arch {
namespace {

struct Architecture {
  std::string_view name;
  ModelSpec (*read)(Settings&);
};

constexpr std::array kArchitectures = {
    Architecture{"llama", read_llama},       Architecture{"smollm3", read_smollm3},
    Architecture{"mistral3", read_mistral3}, Architecture{"qwen2", read_qwen2},
    Architecture{"qwen3", read_qwen3},       Architecture{"qwen3moe", read_qwen3moe},
    Architecture{"qwen35", read_qwen35},     Architecture{"qwen35moe", read_qwen35moe},
    Architecture{"granite", read_granite},   Architecture{"granitemoe", read_granite},
    Architecture{"lfm2", read_lfm2},         Architecture{"lfm2moe", read_lfm2moe},
    Architecture{"gemma3", read_gemma3},     Architecture{"gemma4", read_gemma4},
    Architecture{"gpt-oss", read_gpt_oss},
};

}  // namespace

ModelSpec ModelSpec::read(const GgufFile& file) {
  Settings settings(file);
  const auto* known =
      std::ranges::find(kArchitectures, settings.architecture(), &Architecture::name);
  if (known == kArchitectures.end())
    throw Error("the architecture {} needs the llama engine", excerpt(settings.architecture()));
  if (file.number("prism.hadamard.version"))
    throw Error("weights with a Hadamard transform folded in need the llama engine");
  ModelSpec spec = known->read(settings);
  settings.check_all_read();
  return spec;
}

size_t ModelSpec::kv_layers(bool slides) const {
  return static_cast<size_t>(std::ranges::count_if(
      layers, [&](const LayerSpec& layer) { return layer.stores_kv() && layer.slides == slides; }));
}

size_t ModelSpec::state_size(Mixer mixer) const {
  if (mixer == Mixer::kAttention) return 0;
  if (mixer == Mixer::kConvolution) return (taps - 1) * hidden_size;
  return ((taps - 1) * delta_rule.channels()) + (delta_rule.key_size * delta_rule.values());
}

size_t ModelSpec::state_size() const {
  size_t size = 0;
  for (const LayerSpec& layer : layers) size += state_size(layer.mixer);
  return size;
}

}  // namespace reprise::arch
