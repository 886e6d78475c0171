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
enum class Mixer : uint8_t { kAttention, kDeltaRule, kMamba2, kConvolution, kNone };

struct LayerSpec {
  Mixer mixer = Mixer::kAttention;
  bool rotates = true;
  /// The layer has a sliding window, as `ModelSpec::sliding` describes.
  bool slides = false;
  /// If set, the layer has no keys and values of its own, and reads those of that layer.
  std::optional<size_t> kv_source;
  bool has_feed_forward = true;
  bool has_experts = false;
  /// The size of the layer's dense feed-forward.
  size_t intermediate_size = 0;
  /// The layer starts by adding the embedding that `ModelSpec::ngrams` describes.
  bool embeds_ngrams = false;

  bool stores_kv() const { return mixer == Mixer::kAttention && !kv_source; }
  bool keeps_state() const { return mixer != Mixer::kNone && !kv_source; }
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

/// Multi-head latent attention, in its absorbed form. All heads attend to one vector for each
/// token, which is both key and value: the rotated dimensions, and then the latent.
struct LatentSpec {
  /// The size of the latent, or 0 for plain attention.
  size_t kv_rank = 0;
  /// If not zero, queries are projected through so many dimensions.
  size_t query_rank = 0;
  /// A head's sizes before they are absorbed: its query without the rotated part, and its value.
  size_t key_size = 0;
  size_t value_size = 0;
};

/// Qwen's sparse attention. An indexer scores each whole block of positions by the mean of its
/// index keys. A token attends to its best blocks, and to the positions after the last whole one.
struct IndexerSpec {
  static constexpr size_t kBlockTokens = 4;

  size_t heads = 0;
  /// Zero for dense attention.
  size_t head_size = 0;
  /// How many blocks a token chooses.
  size_t blocks = 0;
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
  LatentSpec latent;
  IndexerSpec indexer;
};

/// Gated DeltaNet or Mamba2, whose heads each keep a matrix. Mamba2's B, C and x are the keys, the
/// queries and the values.
struct LinearAttentionSpec {
  size_t key_heads = 0;
  size_t value_heads = 0;
  size_t key_size = 0;
  size_t value_size = 0;
  /// Value head `h` reads the key head `h / key_run % key_heads`.
  size_t key_run = 1;
  /// The delta rule, which learns a value less what the state recalls for its key.
  bool corrects = true;
  /// The delta rule's result is gated by a sigmoid, and not by SiLU.
  bool has_sigmoid_gate = false;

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
  /// max(gate, 0) squared. There is no second matrix, and files call the gate's `up`.
  kSquaredRelu,
};

constexpr bool has_up(Glu glu) {
  return glu != Glu::kSquaredRelu;
}

enum class Gating : uint8_t { kSoftmax, kSigmoid };

/// A token goes to the `active` experts that score best.
struct ExpertSpec {
  size_t count = 0;
  size_t active = 0;
  size_t intermediate_size = 0;
  Gating gating = Gating::kSoftmax;
  /// The chosen experts' weights are made to add up to 1, before `weight_scale`.
  bool normalizes = true;
  float weight_scale = 1;
  /// Experts are chosen only within the best of so many equal groups. A group scores as its best
  /// expert does with softmax, and as its best two do with sigmoids.
  size_t groups = 1;
  size_t active_groups = 1;
  /// If not zero, the experts work on a projection of this size.
  size_t latent_size = 0;
  /// The size of the shared expert, which every token passes, or 0.
  size_t shared_intermediate_size = 0;
  bool gates_shared = false;
  bool has_biases = false;
  /// The experts run beside the layer's dense feed-forward, with their own norms and scales.
  bool is_beside_dense = false;
};

/// Qwen's hashed embeddings of each token's last 2 to `multipliers.size()` tokens.
struct NgramSpec {
  /// A head's rows of the table.
  struct Head {
    uint64_t first = 0;
    uint64_t count = 0;
  };

  /// For the token and each one before it.
  std::vector<uint64_t> multipliers;
  /// Equally many for each length of n-gram, the shortest first.
  std::vector<Head> heads;
  size_t head_size = 0;
  /// Of a convolution whose taps are as far apart as the longest n-gram is long.
  size_t taps = 0;
  /// No n-gram reaches back past this token.
  Token separator = 0;
};

/// What a sequence carries from token to token, in floats.
struct RecurrentSize {
  size_t state = 0;
  /// What one token gives the recurrences, which must be kept if it may have to be replayed.
  size_t operands = 0;
};

struct ModelSpec {
  /// Throws Error for an architecture or a setting that is not implemented.
  static ModelSpec read(const GgufFile& file);

  const AttentionSpec& attention_of(const LayerSpec& layer) const {
    return layer.slides ? sliding : attention;
  }
  /// How many layers store keys and values: those that slide, or the others.
  size_t kv_layers(bool slides) const;
  RecurrentSize recurrent_size() const;
  size_t state_size() const { return recurrent_size().state; }
  size_t expert_input_size() const {
    return experts.latent_size > 0 ? experts.latent_size : hidden_size;
  }

  /// Leaves out all but the first layers.
  void keep_first(size_t count);

  std::vector<LayerSpec> layers;
  /// The multi-token prediction layer that follows `layers`, if it is to be run.
  std::optional<LayerSpec> draft_head;
  /// How many layers the file has after `layers`.
  size_t further_layers = 0;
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
  /// With more than one, the residual is so many streams, which hyper-connections of this rank mix
  /// in place of each norm.
  size_t streams = 1;
  size_t connection_rank = 0;

  AttentionSpec attention;
  AttentionSpec sliding;
  LinearAttentionSpec linear;
  /// How many tokens a convolution spans, also that before linear attention.
  size_t taps = 0;
  ExpertSpec experts;
  NgramSpec ngrams;

  // Tensors whose names differ between architectures.
  std::string feed_forward_norm = "ffn_norm";
  std::string final_norm = "output_norm";
  /// An output is the token's last hidden state, and no logits.
  bool embeds = false;
};

}  // namespace reprise::arch
