#include "bench/token_work.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "base/error.h"
#include "base/text.h"
#include "engine/layers/kv_layout.h"

namespace reprise::bench {
namespace {

size_t last_layer_with_state(const arch::ModelSpec& spec) {
  size_t last = spec.layers.size() - 1;
  while (last > 0 && !spec.layers[last].keeps_state()) --last;
  return last;
}

// Whether a layer uses this tensor only after it has stored a token's state.
bool follows_state(const std::string& name) {
  return contains_any(name, {"ffn_", "attn_output", "ssm_out", "out_proj"});
}

}  // namespace

std::optional<TokenWork> TokenWork::of(const std::filesystem::path& model, ggml_type kv_type) {
  const GgufFile file(model);
  arch::ModelSpec spec;
  layers::KvLayout layout;
  try {
    spec = arch::ModelSpec::read(file);
    layout = layers::KvLayout::of(spec, kv_type);
  } catch (const Error&) {
    return std::nullopt;
  }
  TokenWork work;
  work.active_share_ = static_cast<double>(spec.experts.active) /
                       static_cast<double>(std::max<size_t>(spec.experts.count, 1));
  // A token reads and writes all recurrent state.
  work.state_bytes_ = static_cast<double>(2 * spec.state_size() * sizeof(float));
  const auto add_tensor = [&](const std::string& name, bool is_in_prefill) {
    const TensorView tensor = *file.tensor(name);
    const bool is_routed = name.find("_exps.") != std::string::npos;
    const double multiply_adds =
        (is_routed ? work.active_share_ : 1) * static_cast<double>(tensor.rows * tensor.columns);
    work.decode_multiply_adds_ += multiply_adds;
    if (is_in_prefill) work.prefill_multiply_adds_ += multiply_adds;
    (is_routed ? work.expert_bytes_ : work.dense_bytes_) += static_cast<double>(tensor.bytes());
  };
  add_tensor(file.tensor("output.weight") ? "output.weight" : "token_embd.weight", false);

  const std::vector<std::string> names = file.tensor_names();
  const size_t last = last_layer_with_state(spec);
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    const std::string prefix = fmt::format("blk.{}.", i);
    for (const std::string& name : names) {
      if (name.starts_with(prefix))
        add_tensor(name, i < last || (i == last && !follows_state(name)));
    }
    const arch::LayerSpec& layer = spec.layers[i];
    if (layer.mixer != arch::Mixer::kAttention) continue;
    const layers::KvGroup& group = layer.slides ? layout.sliding : layout.full;
    const size_t page_bytes = layer.stores_kv() ? group.kv_heads * group.head_bytes() : 0;
    work.attention_.push_back(
        {.window = static_cast<double>(group.window > 0 ? group.window : group.attended(SIZE_MAX)),
         .multiply_adds = static_cast<double>(2 * group.heads * group.head_size),
         .bytes = static_cast<double>(page_bytes) / layers::kPageTokens,
         .is_in_prefill = i < last});
  }
  return work;
}

double TokenWork::prefill_multiply_adds(double length) const {
  double sum = prefill_multiply_adds_;
  for (const Attention& layer : attention_) {
    // The tokens within the first window see half of it on average, and the later ones all of it.
    const double most = std::min(layer.window, length);
    if (layer.is_in_prefill) sum += layer.multiply_adds * most * (1 - (most / length / 2));
  }
  return sum;
}

double TokenWork::decode_multiply_adds(double position) const {
  double sum = decode_multiply_adds_;
  for (const Attention& layer : attention_)
    sum += layer.multiply_adds * std::min(layer.window, position);
  return sum;
}

double TokenWork::step_bytes(double position, double streams, double shared) const {
  // Streams are taken to choose their experts independently and evenly.
  const double used_share = 1 - std::pow(1 - active_share_, streams);
  double sum = dense_bytes_ + (used_share * expert_bytes_) + (streams * state_bytes_);
  for (const Attention& layer : attention_) {
    const double seen = std::min(layer.window, position);
    sum += layer.bytes * (seen + ((streams - 1) * std::min(seen, position - shared)));
  }
  return sum;
}

}  // namespace reprise::bench
