#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/cuda/recorder.h"
#include "engine/layers/backend.h"

namespace reprise::cuda {

/// Runs operations that carry state from token to token, for the sequences of a step.
///
/// State cannot be taken back. So a slice that has guesses leaves it as it was, and its operands
/// are saved. The sequence's next step starts by replaying the tokens that stand.
class Recurrence {
 public:
  struct Operand {
    Rows rows;
    size_t columns;
  };
  struct DeltaRuleOperands {
    Operand queries, keys, values, decays, strengths;
  };

  /// Checkpoints are spread over pages of `page_bytes`.
  Recurrence(Recorder& recorder, const arch::ModelSpec& spec, size_t page_bytes);

  /// Sets aside the state of so many sequences.
  void reserve(size_t sequences);
  /// As `Backend::resume`.
  std::unique_ptr<Sequence> resume(size_t length, PageTable checkpoint);

  void begin(std::span<const layers::StepToken> tokens);
  /// `state` is where the operation's floats start among its sequence's.
  void convolve(Operand signal, const float* weights, size_t taps, size_t state);
  void delta_rule(const DeltaRuleOperands& operands, size_t state, Rows output);

 private:
  class State;

  // Device memory that goes back to `spare_`, since the driver's own calls would wait for the GPU.
  Memory borrow(size_t bytes);
  void upload(const std::vector<RecurrentRun>& runs, const std::vector<Piece>& pieces);
  RecurrentOperand save(Operand operand);
  RecurrentStep step_at(size_t state) const;
  void launch(const ConvolveParams& params);
  void launch(const DeltaRuleParams& params);
  void replay_now(float* state, const Piece& piece);

  Recorder& recorder_;
  arch::DeltaRuleSpec rule_;
  size_t state_bytes_;
  size_t page_bytes_;
  size_t saved_floats_ = 0;  // For each token.
  std::multimap<size_t, Memory> spare_;
  // All operations of the model, by their place in the state.
  std::map<size_t, ConvolveParams> convolutions_;
  std::map<size_t, DeltaRuleParams> rules_;

  // Of the step.
  std::vector<Memory> replayed_;
  const RecurrentRun* runs_ = nullptr;
  const Piece* pieces_ = nullptr;
  size_t run_count_ = 0;
  float* const* save_targets_ = nullptr;
  size_t next_saved_ = 0;
};

}  // namespace reprise::cuda
