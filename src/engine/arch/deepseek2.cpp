// DeepSeek V2 and V3, Kimi K2 and GLM-4.7-Flash: multi-head latent attention, and experts.
#include <fmt/format.h>

#include <cmath>

#include "engine/arch/architectures.h"

namespace reprise::arch {
namespace {

void read_latent_attention(Settings& settings, AttentionSpec& attention) {
  LatentSpec& latent = attention.latent;
  const size_t rotated = attention.rope.size();
  const size_t query_size = settings.count("attention.key_length_mla");
  if (query_size <= rotated) settings.reject("attention.key_length_mla");
  if (attention.kv_heads != 1) settings.reject("attention.head_count_kv");
  if (attention.head_size != rotated + latent.kv_rank) settings.reject("attention.key_length");
  latent.key_size = query_size - rotated;
  latent.value_size = settings.count("attention.value_length_mla");
  latent.query_rank = settings.optional_count("attention.q_lora_rank");

  // YaRN's gain then goes to all of a query and a key, and not only to their rotated parts. The
  // file has a tenth of its share.
  const double share = 10 * settings.number("rope.scaling.yarn_log_multiplier").value_or(0);
  const double gain = 1 + (share * attention.rope.yarn_gain());
  if (share != 0) attention.rope.cancel_yarn_gain(1);
  attention.scoring.divisor = static_cast<float>(std::sqrt(query_size) / (gain * gain));
}

}  // namespace

ModelSpec read_deepseek2(Settings& settings) {
  // Files from before this key have the matrices of keys and values as one, which is not absorbed.
  if (!settings.number("attention.key_length_mla")) settings.refuse("attention.key_length");
  ModelSpec spec = read_transformer(settings, Pairing::kNeighbours);
  read_latent_attention(settings, spec.attention);
  drop_prediction_layers(settings, spec);

  read_experts(settings, spec, settings.optional_count("leading_dense_block_count"));
  read_routing(settings, spec.experts);
  // GLM's first files do not name their function. Only sigmoids come with this bias.
  const std::string bias = fmt::format("blk.{}.exp_probs_b.bias", spec.layers.size() - 1);
  spec.experts.gating =
      read_gating(settings, settings.file().tensor(bias) ? Gating::kSigmoid : Gating::kSoftmax);
  return spec;
}

}  // namespace reprise::arch
