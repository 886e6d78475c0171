// Gemma 3 and 4: most layers see a sliding window, and each block has a norm on both sides.
#include <cmath>

#include "engine/arch/architectures.h"

namespace reprise::arch {
namespace {

ModelSpec read_gemma(Settings& settings) {
  ModelSpec spec = read_transformer(settings, Pairing::kHalves, 6);
  spec.attention.normalizes = spec.sliding.normalizes = true;
  if (spec.sliding.window > 0) spec.sliding.rope = Rope::local(settings, spec.sliding.head_size);
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.hidden_size));
  spec.logit_cap = static_cast<float>(settings.number("final_logit_softcapping").value_or(0));
  spec.glu = Glu::kGelu;
  spec.has_post_norms = true;
  return spec;
}

// The last layers of the E sizes read the keys and values of the last one of their kind before
// them.
void share_kv(Settings& settings, ModelSpec& spec) {
  const std::string key = "attention.shared_kv_layers";
  const size_t shared = settings.optional_count(key);
  std::optional<size_t> last_sliding;
  std::optional<size_t> last_full;
  for (size_t index = 0; LayerSpec& layer : spec.layers) {
    std::optional<size_t>& last = layer.slides ? last_sliding : last_full;
    if (index + shared < spec.layers.size()) {
      last = index;
    } else {
      if (!last) settings.reject(key);
      layer.kv_source = last;
    }
    ++index;
  }
}

// A file shows that its full layers' keys are their values only by having no matrix for those.
bool has_value_matrices(const GgufFile& file, const ModelSpec& spec) {
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    const auto has = [&](const char* name) {
      return file.tensor(fmt::format("blk.{}.{}.weight", layer, name)).has_value();
    };
    if (!spec.layers[layer].slides && (has("attn_v") || has("attn_qkv"))) return true;
  }
  return false;
}

}  // namespace

ModelSpec read_gemma3(Settings& settings) {
  ModelSpec spec = read_gemma(settings);
  // Only the 27B scales its scores by another size than its heads', and its files do not say so.
  constexpr size_t kLayersOf27B = 62;
  if (spec.layers.size() == kLayersOf27B) {
    spec.attention.scoring.divisor = spec.sliding.scoring.divisor =
        std::sqrt(static_cast<float>(spec.hidden_size) / static_cast<float>(spec.attention.heads));
  }
  return spec;
}

ModelSpec read_gemma4(Settings& settings) {
  ModelSpec spec = read_gemma(settings);
  spec.scales_layers = true;
  spec.layer_input_size = settings.optional_count("embedding_length_per_layer_input");
  share_kv(settings, spec);
  if (spec.kv_layers(false) > 0) settings.require_tensor("rope_freqs.weight");
  for (AttentionSpec* attention : {&spec.attention, &spec.sliding}) {
    attention->scoring.divisor = 1;
    attention->normalizes_values = true;
  }
  spec.attention.is_always_causal = true;
  spec.attention.keys_are_values = !has_value_matrices(settings.file(), spec);

  if (settings.optional_count("expert_count") == 0) return spec;
  read_experts(settings, spec);
  spec.experts.is_beside_dense = true;
  return spec;
}

}  // namespace reprise::arch
