#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "engine/engine.h"
#include "engine/llama/residents.h"
#include "engine/llama/state_mover.h"
#include "engine/llama/tuning.h"

namespace reprise::llama {

/// Decides which sequences have cells in a context: what a new one shares or loads, and how long a
/// finished one stays.
///
/// libllama sums over cells in the order in which they lie. So a sequence that runs alone gets its
/// cells in order of position, and on some back ends from the first cell on. Then its repeat has
/// the same bits, whatever has run in between.
class CellKeeper {
 public:
  struct Settings {
    size_t sequences = 0;
    size_t cells = 0;
    KeepIdle keep_idle = KeepIdle::kUntilAnotherRuns;
    /// If false, each sequence is loaded from its pages.
    bool shares_cells = true;
  };

  /// The mover must outlive it.
  CellKeeper(StateMover& mover, const Settings& settings);

  /// These four are those of `Engine`.
  size_t free_tokens() const { return cells_ - residents_.running_cells(); }
  size_t shared_tokens(Prefix prefix) const { return closest_running(prefix).tokens; }
  std::unique_ptr<Sequence> resume(Prefix prefix, PageTable pages, PageTable checkpoint);
  void forget();

  static llama_seq_id id_of(const Slice& slice);
  /// Frees cells for a step. `end_step` follows once libllama has taken it, and not if that fails.
  void begin_step(std::span<const Slice> slices);
  void end_step(std::span<const Slice> slices);

 private:
  class Slot;
  using Overlap = Residents::Overlap;
  // How far `residents_` is known to agree with libllama, until the context is next empty.
  enum class Tracking : uint8_t { kExact, kCountsOnly, kLost };
  // A sequence that has just started, and how many of its tokens are those of its prefix.
  struct Start {
    llama_seq_id sequence = 0;
    size_t tokens = 0;
    bool takes_over = false;  // It was an idle one, and still has all the state of that.
  };

  size_t shareable(Prefix prefix) const;
  Overlap closest_running(Prefix prefix) const;
  Start start_in_place(Prefix prefix, PageTable pages);
  Start start_beside_others(Prefix prefix, PageTable pages);
  Start take_over(const Overlap& idle);
  CellRange range_of(llama_seq_id sequence, size_t begin, size_t end) const;
  void truncate(llama_seq_id sequence, size_t length);
  void restore_order(llama_seq_id sequence);
  bool make_room(size_t cells);
  void drop_unwanted();
  void drop(llama_seq_id sequence);

  StateMover& mover_;
  Residents residents_;
  size_t cells_;
  KeepIdle keep_idle_;
  bool shares_cells_;
  Tracking tracking_ = Tracking::kExact;
  Tracking books_before_step_ = Tracking::kExact;
  std::optional<llama_seq_id> lone_;  // It has had the context to itself since it started.
};

}  // namespace reprise::llama
