// The operations that layers are written in. A back end owns all weights and working memory.
//
// Every operation keeps one rule: a token's result has the same bits whichever other tokens are in
// the step, and wherever its sequence was cut into steps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/arch/spec.h"
#include "engine/engine.h"
#include "model/tensor.h"

namespace reprise::layers {

/// The most sequences that exist at once, and so the most in a step.
constexpr size_t kMostSequences = 64;

/// What a step has to hold, so that so many tokens of one prompt fit beside a token of each reply.
constexpr size_t least_step_tokens(size_t uncut) {
  return (ceil_div(uncut, kMostSequences) + 1) * kMostSequences;
}

struct MatrixId {
  size_t index = 0;
};
struct VectorId {
  size_t index = 0;
};
struct TableId {
  size_t index = 0;
};

struct Runs;

/// Some columns of a buffer that has a row of floats for each token of the step.
struct Tensor {
  size_t buffer = 0;
  size_t offset = 0;
  size_t size = 0;
  /// The operation is the last that reads these columns, so they need not be in memory afterwards.
  bool is_spent = false;

  Tensor columns(size_t first, size_t count) const { return {buffer, offset + first, count}; }
  Tensor spent() const { return {buffer, offset, size, true}; }
  /// Its columns in `count` equal parts, such as heads.
  Runs parts(size_t count) const;
  /// All its columns, `count` times.
  Runs repeated(size_t count) const;
};

/// `count` runs of columns, each `period` after the one before.
struct Runs {
  Tensor first;
  size_t count = 1;
  size_t period = 0;

  /// The same columns of each run.
  Runs columns(size_t offset, size_t size) const {
    return {first.columns(offset, size), count, period};
  }
  Tensor operator[](size_t index) const { return first.columns(index * period, first.size); }
};

inline Runs Tensor::parts(size_t count) const {
  return {columns(0, size / count), count, size / count};
}
inline Runs Tensor::repeated(size_t count) const {
  return {*this, count, 0};
}

struct Linear {
  MatrixId matrix;
  std::optional<VectorId> bias;
};

/// `output` is a whole buffer.
struct Projection {
  Linear linear;
  Tensor output;
};

/// Each matrix has the rows of one expert after another.
struct ExpertWeights {
  /// Without `up`, an expert's rows here are those of its gate and then, if its `Glu` has one,
  /// those of `up`.
  MatrixId gate;
  std::optional<MatrixId> up;
  MatrixId down;
  /// Counts in the choice of experts, and not in their weights.
  std::optional<VectorId> choice_bias;
  /// A factor for each expert's result.
  std::optional<VectorId> scales;
  /// A number for each row of their matrices. All three are set or none.
  std::optional<VectorId> gate_bias, up_bias, down_bias;
};

/// A causal convolution of each column alone.
struct Convolution {
  /// Tap by tap, the oldest first.
  VectorId weights;
  /// Where its floats start among a sequence's recurrent state.
  size_t state = 0;
};

/// The state decays by exp(`rates` * softplus(`steps`)). The delta rule learns by
/// sigmoid(`strengths`), and Mamba2 by softplus(`steps`), for which `strengths` is only room. Each
/// of the three has a number for each value head.
struct LinearAttentionInput {
  Tensor queries, keys, values, steps, strengths;
  VectorId rates;
  /// As `Convolution::state`.
  size_t state = 0;
};

/// Where a layer's keys and values are: among those that slide or the others, and which of them.
struct KvLayer {
  bool slides = false;
  size_t index = 0;
};

struct AttentionCall {
  KvLayer layer;
  arch::Scoring scoring;
  /// A score for each head, as `AttentionSpec::has_sinks` says.
  std::optional<VectorId> sinks;
  /// If the model has an indexer, its queries.
  Tensor index_queries;
};

enum class Activation : uint8_t { kSilu, kGelu, kTanh, kSignedRoot };

/// A step reads all of a dense matrix, and of experts only those that its tokens choose.
enum class MatrixKind : uint8_t { kDense, kExperts };
/// A buffer has a row for each token of a step, or only for those that are outputs.
enum class BufferRows : uint8_t { kTokens, kOutputs };

/// One token of a step. Those of a sequence stand together and in order.
struct StepToken {
  PagePlace place;
  PageTable window_pages;
  Coordinates coordinates{};
  /// If not null, replaces the token's row of the embedding table.
  const float* embedding = nullptr;
  /// The last position that the token attends to: its own, unless it is in a non-causal span.
  size_t horizon = 0;
  /// Null in a step that has no recurrence.
  Sequence* sequence = nullptr;
  /// The token may be rejected, so the sequence's next step or checkpoint may start before it.
  bool is_draft = false;
  /// The token goes through all layers, and gets a row of logits.
  bool is_output = false;
  /// If not null, this receives a copy of the token's logits.
  float* logits = nullptr;
  /// If not empty, it receives the sequence's recurrent state after this token.
  PageTable snapshot;
};

class BlendOps;

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Fills in the engine's description, its `kv_fingerprint`, its pages, its window, the size of
  /// its steps, and where its memory is. The sizes of weights and state are set by then.
  virtual void describe(EngineInfo& info) const = 0;
  /// As `Engine::failure`.
  virtual std::optional<std::string> failure() const { return std::nullopt; }
  /// The bytes that there are for weights and state.
  virtual size_t memory() const = 0;
  /// Null if the back end does not support non-prefix reuse.
  virtual BlendOps* blend_ops() { return nullptr; }

  // Loading. Matrices and tables are only read by `load`, so that a bad file is refused first.

  virtual MatrixId matrix(const TensorView& source, MatrixKind kind) = 0;
  virtual TableId table(const TensorView& source) = 0;
  virtual VectorId vector(std::vector<float> values) = 0;
  virtual Tensor buffer(size_t columns, BufferRows rows) = 0;
  /// Returns the bytes that the weights take. Throws Error if they cannot fit or cannot be read.
  virtual size_t load() = 0;

  // State

  /// No more than so many sequences will exist at once. It is called once, after `load`.
  virtual void reserve(size_t /*sequences*/) {}
  /// As `Engine::make_pages`.
  virtual std::unique_ptr<PageStore> make_pages(size_t count) = 0;
  /// A sequence of `length` tokens with `floats` of recurrent state, which `checkpoint` holds
  /// unless there are no tokens.
  virtual std::unique_ptr<Sequence> resume(size_t floats, size_t length, PageTable checkpoint) = 0;

  // A step. Operations may be put off until `finish`, and what they are given must last till then.

  virtual void begin(std::span<const StepToken> tokens) = 0;
  /// Goes on with only the tokens at these ascending indices. Only the `live` tensors keep their
  /// rows.
  virtual void narrow(std::span<const size_t> kept, std::span<const Tensor> live) = 0;
  /// Ends the step's operations, and sets them going. Each token's row goes to its `logits`, if it
  /// has any.
  virtual void emit(Tensor scores) = 0;
  /// Waits for the results. Throws Error if they cannot be trusted.
  virtual void finish() = 0;
  /// After `finish`, runs each draw on its token's row.
  virtual void sample(Tensor logits, std::span<Draw> draws) = 0;

  // Operations on each token alone

  virtual void look_up(TableId table, TokenSpan rows, Tensor output) = 0;
  /// Writes over the row of each token that has an `embedding`.
  virtual void take_embeddings(Tensor output) = 0;
  /// Gives each token the row of `source` that an earlier step has left at its index.
  virtual void gather(Tensor source, std::span<const size_t> rows, Tensor output) = 0;
  /// Multiplies one input by up to four matrices.
  virtual void project(Tensor input, std::span<const Projection> projections) = 0;
  void project(Tensor input, std::initializer_list<Projection> projections) {
    project(input, std::span(projections));
  }
  /// Multiplies each head by its own share of the matrix's rows. The heads of `input`, and those of
  /// `output`, take up a whole buffer with their periods.
  virtual void project_heads(Runs input, MatrixId matrix, Runs output) = 0;
  /// Normalises each run of as many columns as `weight` has. It may work in place.
  virtual void rms_norm(Tensor input, VectorId weight, float epsilon, Tensor output) = 0;
  virtual void layer_norm(Tensor target, VectorId weight, VectorId bias, float epsilon) = 0;
  virtual void activate(Tensor target, Activation activation) = 0;
  virtual void scale(Tensor target, float factor) = 0;
  /// target += factor * addend
  virtual void add(Tensor target, Tensor addend, float factor) = 0;
  virtual void multiply(Tensor target, Tensor factors) = 0;
  virtual void add_vector(Tensor target, VectorId addend) = 0;
  virtual void multiply_vector(Tensor target, VectorId factors) = 0;
  /// Sums each run of `input` into a column of `output`.
  virtual void sum_runs(Tensor input, Tensor output) = 0;
  /// Leaves the result in `gate`.
  virtual void glu(arch::Glu kind, Tensor gate, Tensor up) = 0;
  /// target *= sigmoid(gate), where `gate` has a column for each of the target's, or for each run.
  virtual void sigmoid_gate(Tensor target, Tensor gate) = 0;
  /// They must not overlap.
  virtual void copy(Runs from, Runs to) = 0;
  void copy(Tensor from, Tensor to) { copy(from.parts(1), to.parts(1)); }
  virtual void angles(const arch::Rope& rope, Tensor output) = 0;
  virtual void rotate(const arch::Rope& rope, Tensor angles, size_t head_size, Tensor heads) = 0;
  /// Sums the experts that `scores` choose. Ties go to the lower index, and the sum is in order of
  /// index. It comes straight after the `project` that gives the scores.
  virtual void experts(const arch::ExpertSpec& spec, arch::Glu glu, const ExpertWeights& weights,
                       Tensor input, Tensor scores, Tensor output) = 0;

  // Attention

  /// `keys` and `values` are spent. Latent attention has only keys.
  virtual void store(KvLayer layer, Tensor keys, Tensor values) = 0;
  /// Stores the row of each token that ends one of the indexer's blocks.
  virtual void store_index(KvLayer layer, Tensor keys) = 0;
  /// `queries` are a whole buffer, and are spent.
  virtual void attend(const AttentionCall& call, Tensor queries, Tensor output) = 0;

  // Recurrence

  virtual void convolve(Tensor target, Convolution convolution) = 0;
  virtual void linear_attention(const arch::LinearAttentionSpec& spec,
                                const LinearAttentionInput& input, Tensor output) = 0;
};

}  // namespace reprise::layers
