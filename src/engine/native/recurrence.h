#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/layers/backend.h"
#include "engine/native/rows.h"

namespace reprise::native {

/// Runs operations that carry state from token to token, for the sequences of a step.
///
/// Recurrent state cannot be rolled back. So a slice with draft tokens runs on a copy, and its
/// operands are kept. The accepted tokens are later replayed on the state itself.
class Recurrence {
 public:
  struct Operand {
    Strided rows;
    size_t columns;
  };

  struct Operation {
    /// Where its floats are in a sequence's state.
    size_t offset;
    size_t floats;
    /// Parts do not depend on each other.
    size_t parts;
    std::function<void(std::span<const Strided> operands, size_t tokens, float* state, size_t part)>
        run;
  };

  /// Checkpoints are spread over pages of `page_bytes`.
  Recurrence(size_t page_bytes, ThreadPool& pool) : page_bytes_(page_bytes), pool_(pool) {}

  /// As `Backend::resume`.
  std::unique_ptr<Sequence> resume(size_t floats, size_t length, PageTable checkpoint);

  void begin(std::span<const layers::StepToken> tokens);
  /// Each operand has a row for each token of the step.
  void run(const Operation& operation, std::span<const Operand> operands);

 private:
  class State;

  // One sequence's tokens, up to its next snapshot.
  struct Run {
    State* state;
    size_t first;
    size_t tokens;
    bool has_drafts;
    /// If not empty, it receives the state after the last token.
    PageTable snapshot;
  };

  void run_round(const Operation& operation, std::span<const Operand> operands,
                 std::span<const Run> runs);
  template <class Body>
  void for_each_part(size_t begin, size_t end, const Body& body);
  void copy_out(const State& state, size_t first_float, size_t floats, PageTable pages);

  size_t page_bytes_;
  ThreadPool& pool_;
  // A sequence has at most one run in each round, and its runs are in order.
  std::vector<std::vector<Run>> rounds_;
};

}  // namespace reprise::native
