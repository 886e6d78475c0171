#include <algorithm>
#include <array>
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

void read_intermediate_sizes(Settings& settings, ModelSpec& spec) {
  const std::string key = "feed_forward_length";
  const std::vector<double> widths = settings.per_layer(key, spec.layers.size());
  for (size_t layer = 0; layer < widths.size(); ++layer)
    spec.layers[layer].intermediate_size =
        widths[layer] == 0 ? 0 : settings.as_count(key, widths[layer]);
}

// Returns the window, or 0 if there is none.
size_t read_window(Settings& settings, ModelSpec& spec, size_t period) {
  const size_t window = settings.optional_count("attention.sliding_window");
  const std::string key = "attention.sliding_window_pattern";
  const std::vector<double> pattern = settings.list(key);
  const bool is_listed = pattern.size() == spec.layers.size();
  if (!is_listed && pattern.size() > 1) settings.reject(key);
  if (!is_listed) period = settings.count(key, period);
  for (size_t layer = 0; layer < spec.layers.size() && window > 0; ++layer)
    spec.layers[layer].slides = is_listed ? pattern[layer] != 0 : (layer + 1) % period != 0;
  return window;
}

// A layer without KV heads does not attend. Those that slide must be alike, and so must the others.
size_t read_kv_heads(Settings& settings, const ModelSpec& spec, size_t heads, bool slides) {
  const std::string key = "attention.head_count_kv";
  const std::vector<double> counts = settings.per_layer(key, spec.layers.size());
  std::optional<double> common;
  for (size_t layer = 0; layer < counts.size(); ++layer) {
    if (counts[layer] == 0 || spec.layers[layer].slides != slides) continue;
    if (counts[layer] != common.value_or(counts[layer])) settings.refuse(key);
    common = counts[layer];
  }
  const size_t count = common ? settings.as_count(key, *common) : heads;
  if (heads % count != 0) settings.reject(key);
  return count;
}

AttentionSpec read_attention(Settings& settings, const ModelSpec& spec, bool slides) {
  AttentionSpec attention;
  attention.heads = small_count(settings, "attention.head_count");
  attention.kv_heads = read_kv_heads(settings, spec, attention.heads, slides);
  const std::string suffix = slides ? "_swa" : "";
  attention.head_size =
      settings.count("attention.key_length" + suffix,
                     slides ? spec.attention.head_size : spec.hidden_size / attention.heads);
  const std::string value_size = "attention.value_length" + suffix;
  if (settings.architecture() == "deepseek2")
    attention.latent.kv_rank = settings.count("attention.kv_lora_rank");
  const size_t expected =
      attention.latent.kv_rank > 0 ? attention.latent.kv_rank : attention.head_size;
  if (settings.count(value_size, expected) != expected) settings.refuse(value_size);
  attention.scoring.divisor = std::sqrt(static_cast<float>(attention.head_size));
  return attention;
}

}  // namespace

ModelSpec read_transformer(Settings& settings, Pairing pairing, size_t window_period) {
  ModelSpec spec;
  spec.layers.resize(small_count(settings, "block_count"));
  spec.hidden_size = settings.count("embedding_length");
  read_intermediate_sizes(settings, spec);
  spec.context = settings.count("context_length");
  spec.norm_epsilon =
      static_cast<float>(settings.number("attention.layer_norm_rms_epsilon").value_or(1e-5));
  if (spec.norm_epsilon < 0) settings.reject("attention.layer_norm_rms_epsilon");

  const size_t window = window_period > 0 ? read_window(settings, spec, window_period) : 0;
  spec.attention = read_attention(settings, spec, false);
  spec.attention.rope = Rope(settings, pairing, spec.attention.head_size, spec.context);
  if (window > 0) {
    spec.sliding = read_attention(settings, spec, true);
    spec.sliding.window = window;
  }
  if (settings.number("attention.causal") == 0) settings.refuse("attention.causal");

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
  experts.intermediate_size =
      settings.count("expert_feed_forward_length", spec.layers.front().intermediate_size);
  experts.weight_scale = settings.factor("expert_weights_scale");
  experts.normalizes = settings.number("expert_weights_norm") != 0;
  for (size_t layer = first_layer; layer < spec.layers.size(); ++layer)
    spec.layers[layer].has_experts = spec.layers[layer].has_feed_forward;
}

void read_routing(Settings& settings, ExpertSpec& experts) {
  constexpr size_t kMostGroups = 32;
  // Converters leave this key out where it is false.
  experts.normalizes = settings.number("expert_weights_norm").value_or(0) != 0;
  experts.shared_intermediate_size =
      settings.optional_count("expert_shared_count") * experts.intermediate_size;
  experts.groups = std::max<size_t>(settings.optional_count("expert_group_count"), 1);
  const size_t active = settings.optional_count("expert_group_used_count");
  experts.active_groups = active > 0 ? std::min(active, experts.groups) : experts.groups;
  if (experts.active_groups == experts.groups) experts.groups = experts.active_groups = 1;
  if (experts.groups > kMostGroups) settings.refuse("expert_group_count");
  const size_t size = experts.count / experts.groups;
  if (experts.count % experts.groups != 0 || experts.active > experts.active_groups * size ||
      (experts.groups > 1 && size < 2))
    settings.reject("expert_group_count");
}

Gating read_gating(Settings& settings, Gating otherwise) {
  const std::string key = "expert_gating_func";
  const size_t function = settings.optional_count(key);
  if (function > 2) settings.refuse(key);
  return std::array{otherwise, Gating::kSoftmax, Gating::kSigmoid}.at(function);
}

void read_linear_attention(Settings& settings, ModelSpec& spec, Mixer mixer) {
  LinearAttentionSpec& linear = spec.linear;
  spec.taps = settings.count("ssm.conv_kernel");
  linear.corrects = mixer == Mixer::kDeltaRule;
  linear.key_heads = small_count(settings, "ssm.group_count");
  linear.value_heads = small_count(settings, "ssm.time_step_rank");
  if (linear.value_heads % linear.key_heads != 0) settings.reject("ssm.group_count");
  linear.key_run = linear.value_heads / linear.key_heads;
  linear.key_size = settings.count("ssm.state_size");
  const size_t values = settings.count("ssm.inner_size");
  linear.value_size = linear.corrects ? linear.key_size : values / linear.value_heads;
  if (values != linear.values()) settings.reject("ssm.inner_size");
}

std::optional<LayerSpec> drop_prediction_layers(Settings& settings, ModelSpec& spec) {
  const size_t count = settings.optional_count("nextn_predict_layers");
  if (count >= spec.layers.size()) settings.reject("nextn_predict_layers");
  if (count == 0) return std::nullopt;
  const LayerSpec first = spec.layers[spec.layers.size() - count];
  spec.keep_first(spec.layers.size() - count);
  return first;
}

std::vector<bool> layers_without_attention(Settings& settings, const ModelSpec& spec) {
  std::vector<bool> lacks(spec.layers.size());
  for (size_t layer = 0;
       const double heads : settings.per_layer("attention.head_count_kv", lacks.size()))
    lacks[layer++] = heads == 0;
  return lacks;
}

}  // namespace reprise::arch
