// Shares out a step's attention among blocks. No choice here changes a result.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/cuda/params.h"
#include "engine/layers/backend.h"
#include "engine/layers/kv_layout.h"

namespace reprise::cuda {

struct AttentionLimits {
  /// The most tokens of a tile of each kind.
  size_t whole_tokens = 1;
  size_t split_tokens = 1;
  /// So many whole tiles keep the GPU busy.
  size_t enough_tiles = 1;
  /// Slots beyond one for each token.
  size_t spare_slots = 0;
};

/// What is launched together, and then merged.
struct AttentionWave {
  /// Those of whole tiles come first.
  std::vector<Attender> attenders;
  size_t whole_attenders = 0;
  /// A whole tile takes its tokens through all their positions. The longest come first.
  std::vector<AttentionTile> whole;
  /// A split tile has one segment, and the tokens of all sequences that share its pages.
  std::vector<AttentionTile> split;
};

struct AttentionPlan {
  /// The segments of all split tokens are at most so many times the spare slots.
  static constexpr size_t kMostReuses = 32;

  AttentionPlan(const layers::KvGroup& group, std::span<const layers::StepToken> tokens,
                const AttentionLimits& limits);

  /// The pages that the sequences need, one after another.
  std::vector<PageId> tables;
  /// In the step's order.
  std::vector<TokenPlace> places;
  /// There are several if the slots do not suffice for all segments at once.
  std::vector<AttentionWave> waves;
};

}  // namespace reprise::cuda
