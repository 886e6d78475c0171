#include <algorithm>
#include <bit>
#include <ranges>

#include "cache/prefix_cache.h"

namespace reprise {

PrefixCache::Lease::Lease(PrefixCache& cache, std::string_view space, Purpose purpose, Owner owner)
    : cache_(cache), space_(space), purpose_(purpose), owner_(owner), root_(cache.root_of(space)) {
  ++root_->leases;
}

PrefixCache::Lease::~Lease() {
  const std::span path = std::span(nodes_).first(cache_.shape().pages_for(length_));
  if (purpose_ != Purpose::kAhead) cache_.policy_.use(path);
  for (PageNode* page : path)
    page->owner = claim(page->owner, owner(), page->end + cache_.shape().tokens > length_);
  if (deposits()) {
    Deposit deposit{.ended = true};
    for (PageNode* page : path) lend(*page, deposit);
    const auto [node, tail] = end();
    Checkpoint* checkpoint =
        cache_.geometry_.checkpoint.needed() ? last_checkpoint(node, tail) : nullptr;
    for (; checkpoint != nullptr && checkpoint->position >= first_length_;
         checkpoint = previous_checkpoint(*checkpoint)) {
      lend(*checkpoint, deposit);
    }
    send(std::move(deposit));
  }
  for (std::byte* page : checkpoint_pages_) cache_.pool_.free(page);
  cache_.leased_pages_ -= checkpoint_pages_.size();
  for (PageNode* node : std::views::reverse(nodes_)) cache_.release(node);
  --root_->leases;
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
  const size_t kept = cache_.geometry_.checkpoint_pages(SIZE_MAX);
  const size_t lacking = page.pages_for(length) - std::min(page.pages_for(length), nodes_.size());
  const size_t spare = lacking > 0 ? cache_.spare_pages(lacking + kept) : 0;
  return std::min(length, (nodes_.size() + spare - std::min(spare, kept)) * page.tokens);
}

void PrefixCache::Lease::reserve(size_t length) {
  while (nodes_.size() < cache_.shape().pages_for(length)) push(cache_.create(last()));
}

void PrefixCache::Lease::commit(TokenSpan tokens) {
  const size_t page_tokens = cache_.shape().tokens;
  Deposit deposit;
  while (!tokens.empty()) {
    const size_t index = length_ / page_tokens;
    const size_t count = std::min(tokens.size(), page_tokens - (length_ % page_tokens));
    nodes_[index] = cache_.fill(nodes_[index], tokens.first(count), owner());
    pages_[index] = nodes_[index]->page;
    if (index + 1 < nodes_.size()) nodes_[index + 1]->parent = nodes_[index];
    length_ += count;
    tokens = tokens.subspan(count);
    if (length_ % page_tokens != 0 || nodes_[index]->lent.offered) continue;
    if (deposits()) lend(*nodes_[index], deposit);
    nodes_[index]->lent.offered = true;
  }
  send(std::move(deposit));
}

void PrefixCache::Lease::add_checkpoint(double demand,
                                        const std::function<bool(PageTable)>& write) {
  const auto [node, tail] = end();
  Checkpoint* checkpoint = cache_.create_checkpoint(node, tail, length_, demand);
  if (checkpoint == nullptr) return;
  bool written = false;
  try {
    written = write(checkpoint->pages);
  } catch (...) {
    cache_.destroy(checkpoint);
    throw;
  }
  if (!written) {
    cache_.destroy(checkpoint);
  } else if (deposits()) {
    Deposit deposit;
    lend(*checkpoint, deposit);
    send(std::move(deposit));
  }
}

PageTable PrefixCache::Lease::reserve_checkpoint(size_t position) {
  while (checkpoint_pages_.size() < cache_.geometry_.checkpoint_pages(position)) {
    checkpoint_pages_.push_back(cache_.take_page());
    ++cache_.leased_pages_;
  }
  return checkpoint_pages_;
}

void PrefixCache::Lease::commit_checkpoint() {
  const auto [node, tail] = end();
  if (node->checkpoints.contains(tail)) return;
  cache_.leased_pages_ -= checkpoint_pages_.size();
  Checkpoint* checkpoint = cache_.attach({.node = node,
                                          .tail = tail,
                                          .position = length_,
                                          .pages = std::exchange(checkpoint_pages_, {}),
                                          .last_used = cache_.policy_.now()});
  checkpoint->lent.offered = true;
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

void PrefixCache::Lease::lend(PageNode& page, Deposit& deposit) const {
  const size_t bytes = cache_.shape().bytes;
  const bool fresh = !page.lent.offered;
  deposit.items.push_back(
      {page.end, 0, fresh,
       page.lent.lend({&page.page, 1}, bytes, bytes, cache_.tiers_.front()->spill())});
}

void PrefixCache::Lease::lend(Checkpoint& checkpoint, Deposit& deposit) const {
  // Of those that are only on the grid, so few that they take no more of the disk than the pages.
  const PageShape page = cache_.shape();
  const size_t stride = std::bit_ceil(checkpoint.pages.size() * page.tokens);
  if (checkpoint.demand < 1 && checkpoint.position % stride != 0) return;
  const size_t bytes = cache_.geometry_.checkpoint.bytes_at(checkpoint.position);
  const bool fresh = !checkpoint.lent.offered;
  deposit.items.push_back(
      {checkpoint.position, checkpoint.demand, fresh,
       checkpoint.lent.lend(checkpoint.pages, page.bytes, bytes, cache_.tiers_.front()->spill())});
}

void PrefixCache::Lease::send(Deposit deposit) const {
  if (deposit.items.empty()) return;
  deposit.space = space_;
  deposit.owner = owner_;
  deposit.tokens.reserve(length_);
  for (const PageNode* page : nodes_)
    deposit.tokens.insert(deposit.tokens.end(), page->tokens.begin(), page->tokens.end());
  for (Tier* tier : std::span(cache_.tiers_).subspan(1)) tier->deposit(deposit);
  cache_.tiers_.front()->deposit(std::move(deposit));
}

}  // namespace reprise
