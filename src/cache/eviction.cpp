#include "cache/eviction.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace reprise {
namespace {

// Above any true worth, and below that of no victim.
constexpr double kPinnedWorth = 1e30;
constexpr double kLentWorth = kPinnedWorth / 2;

}  // namespace

EvictionPolicy::EvictionPolicy(const Geometry& geometry, size_t capacity_pages)
    : geometry_(geometry),
      demand_(capacity_pages, geometry.checkpoint.needed()),
      pins_(geometry.page.tokens),
      most_ghosts_(std::max<size_t>(8 * capacity_pages, 65536)) {}

void EvictionPolicy::arrive(PageNode* page) {
  if (page->mark.uses > 0) return;  // It goes on from a partial page.
  const auto ghost = ghosts_.extract(page->key);
  page->mark =
      demand_.arrive(page->parent->mark, ghost ? std::optional(ghost.mapped().mark) : std::nullopt);
}

void EvictionPolicy::use(std::span<PageNode* const> path) {
  if (path.empty()) return;
  victims_until_scan_ = 0;
  std::vector<PageUse*> marks(path.size());
  std::ranges::transform(path, marks.begin(), [](PageNode* page) { return &page->mark; });
  demand_.use(marks, path.back()->tokens.size() < geometry_.page.tokens);
  // The root's record of use stands for the checkpoints within first pages.
  PageUse& root = path.front()->parent->mark;
  root = path.front()->mark;
  root.turn = 0;
}

void EvictionPolicy::add_ghost(const PageNode* page) {
  if (page->tokens.size() < geometry_.page.tokens) {
    demand_.forget(page->mark);
    return;
  }
  const Ghost ghost{page->mark, ghost_serial_++};
  if (const auto [at, is_new] = ghosts_.emplace(page->key, ghost); !is_new)
    demand_.forget(std::exchange(at->second, ghost).mark);
  ghost_keys_.push_back(page->key);
  if (ghost_keys_.size() <= most_ghosts_) return;
  const auto oldest = ghosts_.find(ghost_keys_.front());
  if (oldest != ghosts_.end() && oldest->second.serial == ghost_serial_ - ghost_keys_.size()) {
    demand_.forget(oldest->second.mark);
    ghosts_.erase(oldest);
  }
  ghost_keys_.pop_front();
}

void EvictionPolicy::add(PageNode* leaf) {
  leaf->queue = &leaves_[leaf->mark.kind];
  leaf->place = leaf->queue->emplace(leaf->mark.last_used, leaf);
}

void EvictionPolicy::remove(PageNode* node) {
  if (node->queue != nullptr) std::exchange(node->queue, nullptr)->erase(node->place);
}

void EvictionPolicy::add(Checkpoint* checkpoint) {
  victims_until_scan_ = 0;
  checkpoints_.push_back(checkpoint);
  if (Checkpoint* previous = previous_checkpoint(*checkpoint))
    previous->reach = checkpoint->position - previous->position;
}

void EvictionPolicy::remove(const Checkpoint* checkpoint) {
  victims_until_scan_ = 0;
  std::erase(checkpoints_, checkpoint);
  Checkpoint* previous = previous_checkpoint(*checkpoint);
  if (previous == nullptr || previous->position + previous->reach != checkpoint->position) return;
  previous->reach = checkpoint->reach == 0 ? 0 : previous->reach + checkpoint->reach;
}

void EvictionPolicy::pin(const Pin& pin) {
  pins_.set(pin);
  requeue_pinned();
}

void EvictionPolicy::expire_pins(int64_t unix_now) {
  if (pins_.expire(unix_now)) requeue_pinned();
}

void EvictionPolicy::requeue_pinned() {
  victims_until_scan_ = 0;
  for (const auto& [last_used, leaf] : std::exchange(pinned_, {})) add(leaf);
}

EvictionPolicy::Victim EvictionPolicy::victim(bool spares_lent) {
  const Victim leaf = least_leaf(spares_lent);
  // A GPU holds hundreds of checkpoints and evicts pages by the hundred. While no checkpoint comes
  // or goes and no sequence ends, their worth hardly moves, so they are not compared for each page.
  if (victims_until_scan_ > 0 && leaf.worth <= least_checkpoint_worth_) {
    --victims_until_scan_;
    return leaf;
  }
  constexpr size_t kComparisonsAVictim = 16;
  const Victim checkpoint = least_checkpoint();
  least_checkpoint_worth_ = checkpoint.worth;
  victims_until_scan_ = checkpoints_.size() / kComparisonsAVictim;
  return checkpoint.worth < leaf.worth ? checkpoint : leaf;
}

EvictionPolicy::Victim EvictionPolicy::least_leaf(bool spares_lent) {
  while (true) {
    Victim least;
    // The first leaf of a queue, or the first that is not spared.
    const auto consider = [&](auto next, const auto& end, double margin) {
      for (bool is_spared = true; is_spared && next != end; ++next) {
        PageNode* leaf = next->second;
        is_spared = spares_lent && leaf->lent.is_out();
        const double worth = is_spared ? kLentWorth
                                       : margin * demand_.worth(leaf->mark) *
                                             geometry_.page_cost(leaf->tokens.size(), leaf->end);
        if (worth < least.worth) least = {leaf, nullptr, worth};
      }
    };
    for (const PageNode::Queue& queue : leaves_) {
      consider(queue.begin(), queue.end(), 1);
      consider(queue.rbegin(), queue.rend(), kNewestMargin);
    }
    if (least.leaf == nullptr)
      return pinned_.empty() ? least : Victim{pinned_.begin()->second, nullptr, kPinnedWorth};
    if (inherit(least.leaf)) continue;
    if (!pins_.keep(*least.leaf)) return least;
    remove(least.leaf);
    least.leaf->queue = &pinned_;
    least.leaf->place = pinned_.emplace(least.leaf->mark.last_used, least.leaf);
  }
}

bool EvictionPolicy::inherit(PageNode* leaf) {
  const PageNode& parent = *leaf->parent;
  if (parent.parent == nullptr || parent.children.size() > 1 || !Demand::is_fork(parent.mark) ||
      Demand::is_fork(leaf->mark))
    return false;
  remove(leaf);
  demand_.forget(std::exchange(leaf->mark, parent.mark));
  add(leaf);
  return true;
}

EvictionPolicy::Victim EvictionPolicy::least_checkpoint() {
  // Gaps are brought up to date only for the checkpoint that would go.
  while (true) {
    Victim least;
    for (Checkpoint* checkpoint : checkpoints_) {
      if (const double own = worth(*checkpoint); own < least.worth)
        least = {nullptr, checkpoint, own};
    }
    if (least.checkpoint == nullptr) return least;
    const Checkpoint* previous = previous_checkpoint(*least.checkpoint);
    const size_t gap = least.checkpoint->position - (previous != nullptr ? previous->position : 0);
    if (std::exchange(least.checkpoint->gap, gap) >= gap) return least;
  }
}

// A checkpoint is wanted only if its page is. It saves the tokens since the one before it, so when
// that one goes it is worth more, and those that remain are spread along the path.
double EvictionPolicy::worth(const Checkpoint& checkpoint, size_t new_pages) {
  if (pins_.keep(checkpoint)) return kPinnedWorth;
  // Few fit the spill, so one that has yet to be written would be lost to the tiers too.
  if (checkpoint.lent.is_out()) return kLentWorth;
  // The last on a path is where the next turn goes on, and a fork is where other prompts do. Any
  // other is wanted by prompts that part within its reach.
  constexpr double kLast = 4;
  const double wanted =
      checkpoint.reach == 0 || checkpoint.demand > 1
          ? kLast
          : std::min(std::sqrt(static_cast<double>(checkpoint.reach + 256) / 1024), kLast);
  // Without the first on a path, an early edit has nothing, and nor do other conversations.
  const double first = checkpoint.gap == checkpoint.position ? 2 : 1;

  // It fades while its path is used and it is not. The root keeps a conversation's early
  // checkpoints from all giving way to its late ones.
  constexpr double kFreshTokens = 1024;
  const auto page_tokens = static_cast<double>(geometry_.page.tokens);
  PageUse mark = checkpoint.node->mark;
  if (checkpoint.node->leases > 0) mark.last_used = now();
  const auto passed_over =
      static_cast<double>(mark.last_used - std::min(mark.last_used, checkpoint.last_used));
  const double fresh = 1 / std::sqrt(1 + (passed_over * page_tokens / kFreshTokens));

  const double saved_pages = static_cast<double>(checkpoint.gap) / page_tokens;
  return demand_.worth(mark) * checkpoint.demand * wanted * first * fresh * saved_pages *
         geometry_.page_cost(geometry_.page.tokens, checkpoint.position) /
         (checkpoint.share_of_pages() + static_cast<double>(new_pages));
}

}  // namespace reprise
