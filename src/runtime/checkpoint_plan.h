#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "engine/engine.h"

namespace reprise {

/// Where a prefill leaves checkpoints: at chosen places, and on a grid in between, since a
/// later prompt may leave this one anywhere.
class CheckpointPlan {
 public:
  /// Chooses the boundaries of a prompt's messages, in ascending order, and its last token, which a
  /// repeat has to compute.
  CheckpointPlan(const EngineInfo& engine, size_t prompt_length, std::span<const size_t> boundaries,
                 bool replies = true);

  /// Chooses a place at which prompts part, if resuming there and not at `otherwise` saves enough.
  bool add_fork(size_t position, size_t otherwise);

  /// Where the next turn can resume, however this reply is sent back.
  size_t turn() const { return turn_; }
  size_t next_after(size_t position) const;

  /// How likely a checkpoint there is to be wanted: 1 at a boundary, and 0 off the plan.
  double demand_at(size_t position) const;

 private:
  size_t stride_at(size_t position) const;

  size_t spacing_;                   // The grid's least stride.
  std::map<size_t, double> chosen_;  // The demand at each chosen position.
  size_t turn_;
};

}  // namespace reprise
