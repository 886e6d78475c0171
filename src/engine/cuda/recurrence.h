#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "engine/cuda/recorder.h"
#include "engine/layers/backend.h"

namespace reprise::cuda {

/// Runs operations that carry state from token to token, for the sequences of a step.
///
/// State cannot be taken back. So a slice that has draft tokens leaves it as it was, and its
/// operands are saved. The sequence's next step starts by replaying the tokens that stand.
class Recurrence {
 public:
  struct Operand {
    Rows rows;
    size_t columns;
  };
  struct LinearOperands {
    Operand queries, keys, values, decays, strengths;
  };

  /// Checkpoints are spread over pages of `page_bytes`. It sets aside what steps with so many
  /// `draft_tokens` need, and takes more of `arena` if they have more.
  Recurrence(Arena& arena, Recorder& recorder, const arch::ModelSpec& spec, size_t page_bytes,
             size_t draft_tokens);

  /// Sets aside the state of so many sequences.
  void reserve(size_t sequences);
  /// As `Backend::resume`.
  std::unique_ptr<Sequence> resume(size_t length, PageTable checkpoint);

  void begin(std::span<const layers::StepToken> tokens);
  /// `state` is where the operation's floats start among its sequence's.
  void convolve(Operand signal, const float* weights, size_t taps, size_t state);
  void linear_attention(const LinearOperands& operands, size_t state, Rows output);

 private:
  class State;

  // Equal rows of device memory. The driver's own calls would wait for the GPU.
  class RowPool {
   public:
    RowPool(Arena& arena, size_t floats) : arena_(arena), floats_(floats) {}

    size_t floats() const { return floats_; }
    void grow(size_t rows);
    /// The lowest that is free, so that rows which are taken together are mostly neighbours. It
    /// comes back when it is dropped.
    std::shared_ptr<float> take();

   private:
    Arena& arena_;
    size_t floats_;
    std::set<float*> free_;
  };

  void upload(const std::vector<RecurrentRun>& runs, const std::vector<Piece>& pieces);
  RecurrentOperand save(Operand operand);
  RecurrentStep step_at(size_t state) const;
  void launch(const ConvolveParams& params);
  void launch(const LinearAttentionParams& params);
  void replay_now(float* state, const std::vector<Piece>& pieces);

  Recorder& recorder_;
  arch::LinearAttentionSpec rule_;
  size_t page_bytes_;
  // A row for each sequence, and one for the operands of each token that may be replayed.
  RowPool states_, saved_;
  // All operations of the model, by their place in the state.
  std::map<size_t, ConvolveParams> convolutions_;
  std::map<size_t, LinearAttentionParams> rules_;

  // Of the step.
  std::vector<std::shared_ptr<float>> replayed_;
  const RecurrentRun* runs_ = nullptr;
  const Piece* pieces_ = nullptr;
  size_t run_count_ = 0;
  float* const* save_targets_ = nullptr;
  size_t next_saved_ = 0;
};

}  // namespace reprise::cuda
