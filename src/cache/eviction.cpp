#include "cache/eviction.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace reprise {

double EvictionPolicy::worth(double tokens_per_page, uint64_t age) {
  // What is a few chunks old is as good as new. The root keeps a conversation's early checkpoints
  // from all giving way to its late ones.
  constexpr double kFresh = 1024;
  return tokens_per_page / std::sqrt(static_cast<double>(age) + kFresh);
}

EvictionPolicy::Victim EvictionPolicy::victim(uint64_t now) {
  const auto worth_of = [&](const Checkpoint* checkpoint) {
    const double saved = static_cast<double>(checkpoint->gap) * checkpoint->demand;
    return worth(saved / static_cast<double>(checkpoint->pages.size()),
                 now - checkpoint->last_used);
  };
  Victim least;
  // Gaps are brought up to date only for the checkpoint that would go.
  while (!checkpoints_.empty() && least.checkpoint == nullptr) {
    Checkpoint* checkpoint = std::ranges::min(checkpoints_, {}, worth_of);
    const Checkpoint* previous = previous_checkpoint(*checkpoint);
    const size_t gap = checkpoint->position - (previous != nullptr ? previous->position : 0);
    if (std::exchange(checkpoint->gap, gap) >= gap)
      least = {nullptr, checkpoint, worth_of(checkpoint)};
  }
  if (leaves_.empty()) return least;
  const auto& [last_used, leaf] = *leaves_.begin();
  const double leaf_worth = worth(static_cast<double>(page_tokens_), now - last_used);
  return least.checkpoint != nullptr && least.worth < leaf_worth
             ? least
             : Victim{leaf, nullptr, leaf_worth};
}

}  // namespace reprise
