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
    Architecture{"llama", read_llama},
    Architecture{"smollm3", read_smollm3},
    Architecture{"mistral3", read_mistral3},
    Architecture{"qwen2", read_qwen2},
    Architecture{"qwen3", read_qwen3},
    Architecture{"qwen3moe", read_qwen3moe},
    Architecture{"qwen35", read_qwen35},
    Architecture{"qwen35moe", read_qwen35moe},
    Architecture{"granite", read_granite},
    Architecture{"granitemoe", read_granite},
    Architecture{"lfm2", read_lfm2},
    Architecture{"lfm2moe", read_lfm2moe},
    Architecture{"gemma3", read_gemma3},
    Architecture{"gemma4", read_gemma4},
    Architecture{"gpt-oss", read_gpt_oss},
    Architecture{"qwen3next", read_qwen3next},
    Architecture{"qwen4exp", read_qwen4exp},
    Architecture{"granitehybrid", read_granite_hybrid},
    Architecture{"nemotron_h", read_nemotron_h},
    Architecture{"nemotron_h_moe", read_nemotron_h},
    Architecture{"deepseek2", read_deepseek2},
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
  const auto counts = [&](const LayerSpec& layer) {
    return layer.stores_kv() && layer.slides == slides;
  };
  return static_cast<size_t>(std::ranges::count_if(layers, counts)) +
         (draft_head && counts(*draft_head) ? 1 : 0);
}

RecurrentSize ModelSpec::recurrent_size() const {
  RecurrentSize size;
  const auto convolve = [&](size_t channels, size_t span) {
    size.state += (span - 1) * channels;
    size.operands += channels;
  };
  const IndexerSpec& indexer = attention.indexer;
  if (indexer.head_size > 0) convolve(attention.rope.size(), IndexerSpec::kBlockTokens);
  if (draft_head) convolve(hidden_size, 2);
  for (const LayerSpec& layer : layers) {
    for (size_t tap = 1; layer.embeds_ngrams && tap < ngrams.taps; ++tap)
      convolve(streams * hidden_size, ngrams.multipliers.size() + 1);
    if (layer.stores_kv() && indexer.head_size > 0)
      convolve(indexer.head_size, IndexerSpec::kBlockTokens);
    if (layer.mixer == Mixer::kConvolution) convolve(hidden_size, taps);
    if (layer.mixer != Mixer::kDeltaRule && layer.mixer != Mixer::kMamba2) continue;
    convolve(linear.channels(), taps);
    size.state += linear.key_size * linear.values();
    // A decay and a strength for each head, in whole quads.
    size.operands += linear.channels() + (2 * 4 * ceil_div(linear.value_heads, size_t{4}));
  }
  return size;
}

void ModelSpec::keep_first(size_t count) {
  further_layers += layers.size() - count;
  layers.resize(count);
  draft_head.reset();
}

}  // namespace reprise::arch
