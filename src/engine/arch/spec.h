// What a decoder computes, whichever back end computes it.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/arch/rope.h"
#include "model/gguf_file.h"

namespace reprise::arch {

/// How a layer lets a token see the earlier ones.
enum class Mixer : uint8_t { kAttention, kDeltaRule, kConvolution };

struct LayerSpec {
  Mixer mixer = Mixer::kAttention;
  bool rotates = true;
  /// The layer has a sliding window, as `ModelSpec::sliding` describes.
  bool slides = false;
  /// If set, the layer has no keys and values of its own, and reads those of that layer.
  std::optional<size_t> kv_source;
  bool has_experts = false;
  /// The size of the layer's dense feed-forward.
  size_t intermediate_size = 0;

  bool stores_kv() const { return mixer == Mixer::kAttention && !kv_source; }
};

/// What turns the dot product of a query and a key into a score.
struct Scoring {
  float divisor = 1;
  /// Scores sharpen with the logarithm of how many spans of positions lie before the query.
  float temperature = 0;
  size_t span = 1;

  float sharpness(size_t position) const {
    const size_t spans = position / span;
    return 1 + (temperature * std::log1p(static_cast<float>(spans)));
  }
};

struct AttentionSpec {
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  /// If not zero, a token sees only so many positions, its own included.
  size_t window = 0;
  Scoring scoring;
  Rope rope;
  /// Queries and keys have an RMS norm for each head.
  bool normalizes = false;
  /// Each head's query is followed by a sigmoid gate for its result.
  bool is_gated = false;
  /// Values have an RMS norm without weights.
  bool normalizes_values = false;
  /// The keys' matrix also makes the values.
  bool keys_are_values = false;
  /// Each head has a score that takes a share of the attention and has no value.
  bool has_sinks = false;
  /// Attention is causal even within a slice that is not.
  bool is_always_causal = false;
};

/// Gated DeltaNet. Value head `h` reads the key head `h % key_heads`.
struct DeltaRuleSpec {
  size_t key_heads = 0;
  size_t value_heads = 0;
  size_t key_size = 0;
  size_t value_size = 0;

  size_t keys() const { return key_heads * key_size; }
  size_t values() const { return value_heads * value_size; }
  /// Queries, keys and values, which pass the convolution together.
  size_t channels() const { return (2 * keys()) + values(); }
};

/// How a feed-forward joins its gate and `up`.
enum class Glu : uint8_t {
  kSilu,
  kGelu,
  /// gate * sigmoid(1.702 * gate) * (up + 1), with the gate at most 7 and `up` within 7 of zero.
  kClamped,
};

enum class Gating : uint8_t { kSoftmax, kSigmoid };

/// A token goes to the `active` experts that score best, whose weights add up to 1.
struct ExpertSpec {
  size_t count = 0;
  size_t active = 0;
  size_t intermediate_size = 0;
  Gating gating = Gating::kSoftmax;
  /// The size of the shared expert, which every token passes, or 0.
  size_t shared_intermediate_size = 0;
  bool gates_shared = false;
  bool has_biases = false;
  /// The experts run beside the layer's dense feed-forward, with their own norms and scales.
  bool is_beside_dense = false;
};

struct ModelSpec {
  /// Throws Error for an architecture or a setting that is not implemented.
  static ModelSpec read(const GgufFile& file);

  const AttentionSpec& attention_of(const LayerSpec& layer) const {
    return layer.slides ? sliding : attention;
  }
  /// How many layers store keys and values: those that slide, or the others.
  size_t kv_layers(bool slides) const;
  /// The floats that a sequence carries from token to token: for one layer, and for all.
  size_t state_size(Mixer mixer) const;
  size_t state_size() const;

  std::vector<LayerSpec> layers;
  /// The file's multi-token prediction layers, which follow `layers` and are not run.
  size_t draft_layers = 0;
  size_t hidden_size = 0;
  size_t context = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;
  /// If not zero, logits are squeezed within so much of zero by a tanh.
  float logit_cap = 0;
  Glu glu = Glu::kSilu;
  /// What each mixer and feed-forward adds to the residual has an RMS norm too.
  bool has_post_norms = false;
  /// Each layer ends by scaling the residual.
  bool scales_layers = false;
  /// If not zero, a token also has an embedding of this size for each layer.
  size_t layer_input_size = 0;

  AttentionSpec attention;
  AttentionSpec sliding;
  DeltaRuleSpec delta_rule;
  /// How many tokens a convolution spans, also that before a delta rule.
  size_t taps = 0;
  ExpertSpec experts;

  // Tensors whose names differ between architectures.
  std::string feed_forward_norm = "ffn_norm";
  std::string final_norm = "output_norm";
  /// An output is the token's last hidden state, and no logits.
  bool embeds = false;
};

}  // namespace reprise::arch
