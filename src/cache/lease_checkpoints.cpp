// What a lease does with checkpoints.
#include <algorithm>
#include <bit>

#include "cache/prefix_cache.h"

namespace reprise {

void PrefixCache::Lease::resume_window(const Checkpoint& checkpoint) {
  const CheckpointShape& shape = cache_.geometry_.checkpoint;
  window_ = Window(shape.block_pages, shape.first_block(checkpoint.position));
  for (const SharedBlock& block :
       std::span(checkpoint.blocks).first(shape.blocks_at(checkpoint.position)))
    window_.push(LeasedBlock(block));
}

size_t PrefixCache::Lease::resumable_length() {
  if (!cache_.geometry_.checkpoint.needed()) return length_;
  const auto [node, tail] = end();
  const Checkpoint* checkpoint = last_checkpoint(node, tail);
  return checkpoint != nullptr ? checkpoint->position : 0;
}

Checkpoint PrefixCache::Lease::plan_checkpoint(std::pair<PageNode*, TokenSpan> after,
                                               size_t position, double demand) const {
  return {.node = after.first,
          .tail = after.second,
          .position = position,
          .demand = demand,
          .last_used = cache_.policy_.now()};
}

// Whether `planned` gets `pages` of the pool. Its worth there does not decide that where it may be
// pinned, which a fork may, or where the tiers' pages would be of no use without it.
bool PrefixCache::Lease::finds_room(Checkpoint& planned, size_t pages) {
  const bool is_needed =
      planned.demand > 1 || (planned.demand == 1 && deposits() && is_for_tiers(planned));
  if (!is_needed || cache_.spare_pages(pages) < pages) return cache_.free_up_for(planned, pages);
  cache_.free_up(pages);
  return true;
}

PageTable PrefixCache::Lease::reserve_snapshot(size_t position, double demand) {
  const size_t pages = cache_.geometry_.own_pages(position);
  // The checkpoint lies beyond `length()`, and is judged as if it hung on the present end.
  Checkpoint planned = plan_checkpoint(end(), position, demand);
  if (!finds_room(planned, pages)) return {};
  return snapshots_.emplace(position, cache_.take_block(pages)).first->second.pages();
}

void PrefixCache::Lease::add_checkpoint(double demand,
                                        const std::function<bool(PageTable)>& write) {
  const Geometry& geometry = cache_.geometry_;
  const auto snapshot = snapshots_.extract(length_);
  if (!cache_.reuse_ || length_ == 0 || !geometry.checkpoint.needed()) return;
  Checkpoint planned = plan_checkpoint(end(), length_, demand);
  if (Checkpoint* same = last_checkpoint(planned.node, planned.tail);
      same != nullptr && same->position == length_)
    return same->use(demand, planned.last_used);

  // The sequence goes on writing to the block that is not full, so that one is copied.
  const size_t whole = length_ / geometry.page.tokens;
  const bool copies = has_window() && !planned.tail.empty();
  for (size_t block = geometry.checkpoint.first_block(length_); has_window() && block < whole;)
    planned.blocks.push_back(window_[block++].shared());
  const size_t own = snapshot ? 0 : geometry.own_pages(length_);
  if (!finds_room(planned, own + (copies ? geometry.checkpoint.block_pages : 0))) return;
  if (copies) planned.blocks.push_back(cache_.copy_block(window_[whole]).shared());
  planned.blocks.push_back(snapshot ? snapshot.mapped().shared() : cache_.take_block(own).shared());
  if (own > 0 && !write(planned.blocks.back()->pages())) return;

  Checkpoint* checkpoint = cache_.attach(std::move(planned));
  if (!deposits()) return;
  Deposit deposit{.owner = owner_};
  lend(*checkpoint, deposit);
  send(std::move(deposit));
}

std::vector<PageId> PrefixCache::Lease::reserve_checkpoint(size_t position) {
  const CheckpointShape& shape = cache_.geometry_.checkpoint;
  restored_.clear();
  while (shape.block_pages > 0 && restored_.size() < shape.blocks_at(position))
    restored_.push_back(cache_.take_block(shape.block_pages));
  restored_.push_back(cache_.take_block(cache_.geometry_.own_pages(position)));
  std::vector<PageId> pages;
  for (const LeasedBlock& block : restored_)
    std::ranges::copy(block.pages(), std::back_inserter(pages));
  return pages;
}

Checkpoint& PrefixCache::Lease::commit_checkpoint(TokenSpan tokens, double demand) {
  Checkpoint restored = plan_checkpoint(end_of(tokens), tokens.size(), demand);
  for (const LeasedBlock& block : std::exchange(restored_, {}))
    restored.blocks.push_back(block.shared());
  if (Checkpoint* known = renew_checkpoint(tokens, demand)) return *known;
  restored.lent.offered = true;
  return *cache_.attach(std::move(restored));
}

Checkpoint* PrefixCache::Lease::renew_checkpoint(TokenSpan tokens, double demand) {
  const auto [node, tail] = end_of(tokens);
  const auto known = node->checkpoints.find(tail);
  if (known == node->checkpoints.end()) return nullptr;
  known->second.use(demand, cache_.policy_.now());
  return &known->second;
}

// A checkpoint can be as large as thousands of tokens' pages, so the tiers do not get them all.
bool PrefixCache::Lease::is_for_tiers(const Checkpoint& checkpoint) const {
  if (checkpoint.demand > 1 || checkpoint.position == turn_) return true;
  const Geometry& geometry = cache_.geometry_;
  // Of those that are only on the grid, so few that they take no more room than the pages.
  if (checkpoint.demand < 1) {
    const size_t pages = geometry.checkpoint_pages(checkpoint.position);
    return checkpoint.position % std::bit_ceil(pages * geometry.page.tokens) == 0;
  }
  // Any other may cost so much for each token that it saves: about a dense 8B model's pages.
  constexpr size_t kBytesAToken = size_t{128} << 10U;
  const size_t least_gap = geometry.checkpoint.bytes_at(checkpoint.position) / kBytesAToken;
  if (checkpoint.lent.offered) return true;
  for (const Checkpoint* earlier = previous_checkpoint(checkpoint);
       earlier != nullptr && earlier->position + least_gap > checkpoint.position;
       earlier = previous_checkpoint(*earlier)) {
    if (earlier->lent.offered) return false;
  }
  return checkpoint.position >= least_gap;
}

}  // namespace reprise
