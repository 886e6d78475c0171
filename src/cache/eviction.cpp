#include "cache/eviction.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace reprise {

namespace {

double aged(double tokens_per_page, uint64_t age) {
  // What is a few chunks old is as good as new. The root keeps a conversation's early checkpoints
  // from all giving way to its late ones.
  constexpr double kFresh = 1024;
  return tokens_per_page / std::sqrt(static_cast<double>(age) + kFresh);
}

}  // namespace

void EvictionPolicy::add(Checkpoint* checkpoint) {
  checkpoints_.push_back(checkpoint);
  if (Checkpoint* previous = previous_checkpoint(*checkpoint))
    previous->reach = checkpoint->position - previous->position;
}

void EvictionPolicy::remove(const Checkpoint* checkpoint) {
  std::erase(checkpoints_, checkpoint);
  Checkpoint* previous = previous_checkpoint(*checkpoint);
  if (previous == nullptr || previous->position + previous->reach != checkpoint->position) return;
  previous->reach = checkpoint->reach == 0 ? 0 : previous->reach + checkpoint->reach;
}

double EvictionPolicy::worth(const Checkpoint& checkpoint, uint64_t now) {
  // The last on a path is where the next turn goes on. Any other is wanted by prompts that part
  // within its reach, which keeps those that remain evenly spread.
  constexpr double kLast = 4;
  const double wanted =
      checkpoint.reach == 0
          ? kLast
          : std::min(std::sqrt(static_cast<double>(checkpoint.reach + 256) / 1024), kLast);
  // Without the first on a path, an early edit has nothing, and nor do other conversations.
  const double first = checkpoint.gap == checkpoint.position ? 2 : 1;
  const double saved = static_cast<double>(checkpoint.gap) * checkpoint.demand * wanted * first;
  return aged(saved / static_cast<double>(checkpoint.pages.size()), now - checkpoint.last_used);
}

EvictionPolicy::Victim EvictionPolicy::victim(uint64_t now) {
  const auto worth_of = [&](const Checkpoint* checkpoint) { return worth(*checkpoint, now); };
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
  PageNode* leaf = leaves_.begin()->second;
  const double leaf_worth = aged(static_cast<double>(page_tokens_), now - leaf->last_used);
  return least.checkpoint != nullptr && least.worth < leaf_worth
             ? least
             : Victim{leaf, nullptr, leaf_worth};
}

}  // namespace reprise
