#include "runtime/checkpoint_plan.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <ranges>

namespace reprise {
namespace {

// Where each checkpoint is a copy of all recurrent state, closer ones would cost more than they
// could save.
constexpr size_t kLeastCopyGap = 128;

}  // namespace

CheckpointPlan::CheckpointPlan(const EngineInfo& engine, size_t prompt_length,
                               std::span<const size_t> boundaries, bool replies)
    : spacing_(
          std::max(engine.efficient_tokens, engine.saves_past_checkpoints ? 0 : kLeastCopyGap)),
      chosen_{{prompt_length - 1, 1}},
      turn_(replies && !boundaries.empty() ? boundaries.back() : prompt_length - 1) {
  // The reply's header and the last message have one each. Further back, of boundaries close
  // together the last will do.
  constexpr size_t kOneBoundary = 8;  // The tokens that end a message and begin the next.
  size_t later = SIZE_MAX;
  for (const size_t boundary : std::views::reverse(boundaries)) {
    if (boundary + (chosen_.size() < 3 ? kOneBoundary : spacing_ / 4) > later) continue;
    chosen_[boundary] = 1;
    later = boundary;
  }
}

bool CheckpointPlan::add_fork(size_t position, size_t otherwise) {
  if (position < otherwise + (spacing_ / 16)) return false;
  // Prompts have parted here already, and elsewhere they only might.
  chosen_[position] = 2;
  return true;
}

size_t CheckpointPlan::next_after(size_t position) const {
  const size_t stride = stride_at(position);
  const auto chosen = chosen_.upper_bound(position);
  return std::min(((position / stride) + 1) * stride,
                  chosen == chosen_.end() ? SIZE_MAX : chosen->first);
}

double CheckpointPlan::demand_at(size_t position) const {
  constexpr double kOnTheGrid = 1.0 / 16;
  if (const auto chosen = chosen_.find(position); chosen != chosen_.end()) return chosen->second;
  return position % stride_at(position) == 0 ? kOnTheGrid : 0;
}

// A prompt that leaves this one between two checkpoints repeats at most a twelfth of what they
// share.
size_t CheckpointPlan::stride_at(size_t position) const {
  constexpr size_t kLongest = 512;
  return std::max(spacing_, std::min(std::bit_floor(position / 12), kLongest));
}

}  // namespace reprise
