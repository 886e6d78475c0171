#include <algorithm>
#include <cmath>

#include "engine/arch/architectures.h"

namespace reprise::arch {
namespace {

// Far above any model's, so that a damaged number is refused before it sizes anything.
constexpr size_t kMostLayersOrHeads = 4096;

size_t small_count(Settings& settings, const std::string& key) {
  const size_t count = settings.count(key);
  if (count > kMostLayersOrHeads) settings.reject(key);
  return count;
}

// A layer without KV heads does not attend, and the others must be alike.
size_t read_kv_heads(Settings& settings, size_t layers, size_t heads) {
  const std::string key = "attention.head_count_kv";
  std::vector<double> counts = settings.per_layer(key, layers);
  if (counts.empty()) return heads;
  std::erase(counts, 0);
  const auto is_alike = [&](double count) {
    return count == counts.front() && count >= 1 && count <= static_cast<double>(heads);
  };
  if (counts.empty() || !std::ranges::all_of(counts, is_alike)) settings.refuse(key);
  const auto count = static_cast<size_t>(counts.front());
  if (heads % count != 0) settings.reject(key);
  return count;
}

}  // namespace

ModelSpec read_transformer(Settings& settings, Pairing pairing) {
  ModelSpec spec;
  spec.layers.resize(small_count(settings, "block_count"));
  spec.width = settings.count("embedding_length");
  spec.inner_width = settings.optional_count("feed_forward_length");
  spec.context = settings.count("context_length");
  spec.norm_epsilon =
      static_cast<float>(settings.number("attention.layer_norm_rms_epsilon").value_or(1e-5));

  AttentionSpec& attention = spec.attention;
  attention.heads = small_count(settings, "attention.head_count");
  attention.kv_heads = read_kv_heads(settings, spec.layers.size(), attention.heads);
  attention.head_size = settings.count("attention.key_length", spec.width / attention.heads);
  attention.scoring.divisor = std::sqrt(static_cast<float>(attention.head_size));
  if (settings.count("attention.value_length", attention.head_size) != attention.head_size)
    settings.refuse("attention.value_length");
  if (settings.number("attention.causal") == 0) settings.refuse("attention.causal");
  spec.rope = Rope(settings, pairing, attention.head_size, spec.context);

  // Converters write these, and no decoder here depends on them.
  settings.ignore({"vocab_size", "pooling_type", "tensor_data_layout", "use_parallel_residual",
                   "attention.layer_norm_epsilon", "rope.scaling.finetuned"});
  return spec;
}

void read_experts(Settings& settings, ModelSpec& spec, size_t first_layer) {
  ExpertSpec& experts = spec.experts;
  experts.count = small_count(settings, "expert_count");
  experts.active = settings.count("expert_used_count");
  if (experts.active > experts.count) settings.reject("expert_used_count");
  experts.width = settings.count("expert_feed_forward_length", spec.inner_width);
  experts.scale = settings.factor("expert_weights_scale");
  if (settings.number("expert_weights_norm") == 0) settings.refuse("expert_weights_norm");
  for (size_t layer = first_layer; layer < spec.layers.size(); ++layer)
    spec.layers[layer].has_experts = true;
}

}  // namespace reprise::arch
