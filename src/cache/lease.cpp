#include <algorithm>
#include <ranges>

#include "cache/prefix_cache.h"

namespace reprise {

PrefixCache::Lease::Lease(PrefixCache& cache, std::string_view cache_namespace, Purpose purpose,
                          Owner owner)
    : cache_(cache),
      cache_namespace_(cache_namespace),
      purpose_(purpose),
      owner_(owner),
      root_(cache.root_of(cache_namespace)),
      window_(cache.geometry_.checkpoint.block_pages) {
  ++root_->leases;
}

PrefixCache::Lease::~Lease() {
  const std::span path = std::span(nodes_).first(cache_.shape().pages_for(length_));
  if (purpose_ == Purpose::kCompute || purpose_ == Purpose::kBlend) cache_.policy_.use(path);
  for (PageNode* page : path)
    page->owner = claim(page->owner, owner(), page->end + cache_.shape().tokens > length_);
  if (deposits()) offer_all();
  for (PageNode* node : std::views::reverse(nodes_)) cache_.release(node);
  --root_->leases;
}

size_t PrefixCache::Lease::held_pages() const {
  size_t pages = pages_.size() + window_.held_pages();
  for (const LeasedBlock& block : restored_) pages += block.pages().size();
  for (const auto& [position, block] : snapshots_) pages += block.pages().size();
  return pages;
}

// Holders only get fewer along a path, so pages with equally many are found by binary search.
double PrefixCache::Lease::shared_pages() const {
  double shared = 0;
  for (auto run = nodes_.begin(); run != nodes_.end();) {
    const size_t holders = (*run)->leases;
    const auto next = std::partition_point(
        run, nodes_.end(), [&](const PageNode* page) { return page->leases == holders; });
    shared += static_cast<double>(next - run) * (1 - (1 / static_cast<double>(holders)));
    run = next;
  }
  return shared;
}

size_t PrefixCache::Lease::reachable(size_t length) const {
  const PageShape page = cache_.shape();
  const size_t kept = cache_.geometry_.most_checkpoint_pages();
  const size_t lacking = page.pages_for(length) - std::min(page.pages_for(length), nodes_.size());
  const size_t spare = lacking > 0 ? cache_.spare_pages(lacking + kept) : 0;
  return std::min(length, (nodes_.size() + spare - std::min(spare, kept)) * page.tokens);
}

void PrefixCache::Lease::reserve(size_t length) {
  const size_t pages = cache_.shape().pages_for(length);
  while (nodes_.size() < pages) push(cache_.create(last()));
  while (has_window() && window_.end() < pages)
    window_.push(cache_.take_block(cache_.geometry_.checkpoint.block_pages));
}

void PrefixCache::Lease::commit(TokenSpan tokens) {
  const size_t page_tokens = cache_.shape().tokens;
  Deposit deposit{.owner = owner_};
  while (!tokens.empty()) {
    const size_t index = length_ / page_tokens;
    const size_t count = std::min(tokens.size(), page_tokens - (length_ % page_tokens));
    nodes_[index] = cache_.fill(nodes_[index], tokens.first(count), owner());
    nodes_[index]->is_demoted |= purpose_ == Purpose::kBlend;
    pages_[index] = nodes_[index]->page;
    if (index + 1 < nodes_.size()) nodes_[index + 1]->parent = nodes_[index];
    length_ += count;
    tokens = tokens.subspan(count);
    if (length_ % page_tokens != 0 || nodes_[index]->lent.offered) continue;
    if (!deposits()) {
      nodes_[index]->lent.offered = true;
      continue;
    }
    // A relay keeps a page only after those before it, which it may have evicted or never had.
    if (cache_.has_relay_ && !std::exchange(has_offered_start_, true)) {
      for (PageNode* page : std::span(nodes_).first(index)) {
        if (page->lent.offered) lend(*page, deposit, true);
      }
    }
    lend(*nodes_[index], deposit);
  }
  window_.slide_to(cache_.geometry_.checkpoint.first_block(length_));
  send(std::move(deposit));
}

void PrefixCache::Lease::push(PageNode* node) {
  nodes_.push_back(node);
  pages_.push_back(node->page);
}

std::pair<PageNode*, TokenSpan> PrefixCache::Lease::end() {
  const size_t whole = length_ / cache_.shape().tokens;
  return {whole > 0 ? nodes_[whole - 1] : root_,
          whole < nodes_.size() ? TokenSpan(nodes_[whole]->tokens) : TokenSpan()};
}

std::pair<PageNode*, TokenSpan> PrefixCache::Lease::end_of(TokenSpan tokens) {
  const size_t whole = tokens.size() / cache_.shape().tokens;
  return {whole > 0 ? nodes_[whole - 1] : root_, tokens.subspan(whole * cache_.shape().tokens)};
}

// Offers all pages of the ending lease, and the checkpoints that it has resumed from or made.
void PrefixCache::Lease::offer_all() {
  Deposit deposit{.ended = true, .owner = owner_};
  lend_all(deposit, first_length_);
  send(std::move(deposit));
}

// The owner of its last page has a prompt with all its tokens.
void PrefixCache::Lease::demote() {
  Deposit deposit{.ended = true, .owner = last()->owner, .is_demoted = true};
  lend_all(deposit, 0);
  send(std::move(deposit));
}

void PrefixCache::Lease::lend_all(Deposit& deposit, size_t first_checkpoint) {
  for (PageNode* page : std::span(nodes_).first(cache_.shape().pages_for(length_))) {
    page->is_demoted = deposit.is_demoted;
    lend(*page, deposit);
  }
  cache_.has_new_leaves_ |= !deposit.is_demoted;
  const auto [node, tail] = end();
  Checkpoint* checkpoint =
      cache_.geometry_.checkpoint.needed() ? last_checkpoint(node, tail) : nullptr;
  // Main memory is quick enough to take each sequence's last, where its next turn goes on.
  bool is_for_host = cache_.has_relay_ || deposit.is_demoted;
  for (; checkpoint != nullptr && checkpoint->position >= first_checkpoint;
       checkpoint = previous_checkpoint(*checkpoint)) {
    lend(*checkpoint, deposit, std::exchange(is_for_host, false));
  }
}

// Both `lend`s leave out what a failed device could not trim.
void PrefixCache::Lease::lend(PageNode& page, Deposit& deposit, bool is_host_only) const try {
  const size_t bytes = cache_.shape().bytes;
  const bool fresh = !page.lent.offered;
  if (fresh) cache_.store().trim({&page.page, 1}, page.tokens.size(), false);
  deposit.items.push_back({page.end, 0, fresh,
                           page.lent.lend(cache_.store(), {&page.page, 1}, bytes, cache_.spill_),
                           is_host_only});
} catch (const Error& error) {
  warn_of_store(error);
}

void PrefixCache::Lease::lend(Checkpoint& checkpoint, Deposit& deposit, bool is_for_host) const
    try {
  const bool is_host_only = !is_for_tiers(checkpoint);
  if (is_host_only && !is_for_host) return;
  const CheckpointShape& shape = cache_.geometry_.checkpoint;
  size_t start = shape.first_block(checkpoint.position) * shape.block_tokens;
  for (size_t i = 0; i + 1 < checkpoint.blocks.size(); ++i, start += shape.block_tokens)
    checkpoint.blocks[i]->trim(std::min(shape.block_tokens, checkpoint.position - start));
  const size_t bytes = shape.bytes_at(checkpoint.position);
  const bool fresh = !checkpoint.lent.offered;
  deposit.items.push_back(
      {checkpoint.position, checkpoint.demand, fresh,
       checkpoint.lent.lend(cache_.store(), checkpoint.pages(), bytes, cache_.spill_),
       is_host_only});
  if (is_host_only) checkpoint.lent.offered = !fresh;
} catch (const Error& error) {
  warn_of_store(error);
}

void PrefixCache::Lease::send(Deposit deposit) const {
  if (deposit.items.empty()) return;
  deposit.cache_namespace = cache_namespace_;
  deposit.tokens.reserve(length_);
  for (const PageNode* page : nodes_)
    deposit.tokens.insert(deposit.tokens.end(), page->tokens.begin(), page->tokens.end());
  offer(cache_.tiers_, std::move(deposit));
}

}  // namespace reprise
