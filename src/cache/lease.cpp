#include <algorithm>
#include <ranges>

#include "cache/prefix_cache.h"

namespace reprise {

PrefixCache::Lease::~Lease() {
  for (PageNode* node : std::views::reverse(nodes_)) cache_.release(node);
  --root_->leases;
}

size_t PrefixCache::Lease::reachable_length() const {
  const size_t available = cache_.available_pages();
  const size_t kept = ceil_div(cache_.checkpoint_shape_.most_bytes(), cache_.shape_.bytes);
  return (nodes_.size() + available - std::min(available, kept)) * cache_.shape_.tokens;
}

void PrefixCache::Lease::reserve(size_t length) {
  while (nodes_.size() < cache_.shape_.pages_for(length)) push(cache_.create(last()));
}

void PrefixCache::Lease::commit(TokenSpan tokens) {
  const size_t page_tokens = cache_.shape_.tokens;
  cache_.clock_ += tokens.size();
  while (!tokens.empty()) {
    const size_t index = length_ / page_tokens;
    const size_t count = std::min(tokens.size(), page_tokens - (length_ % page_tokens));
    nodes_[index] = cache_.fill(nodes_[index], tokens.first(count));
    pages_[index] = nodes_[index]->page;
    if (index + 1 < nodes_.size()) nodes_[index + 1]->parent = nodes_[index];
    length_ += count;
    tokens = tokens.subspan(count);
  }
}

void PrefixCache::Lease::add_checkpoint(double demand,
                                        const std::function<bool(PageTable)>& write) {
  const size_t whole = length_ / cache_.shape_.tokens;
  const TokenSpan tail = whole < nodes_.size() ? TokenSpan(nodes_[whole]->tokens) : TokenSpan();
  PageNode* node = whole > 0 ? nodes_[whole - 1] : root_;
  Checkpoint* checkpoint = cache_.create_checkpoint(node, tail, length_, demand);
  try {
    if (checkpoint != nullptr && !write(checkpoint->pages)) cache_.destroy(checkpoint);
  } catch (...) {
    cache_.destroy(checkpoint);
    throw;
  }
}

void PrefixCache::Lease::push(PageNode* node) {
  nodes_.push_back(node);
  pages_.push_back(node->page);
}

}  // namespace reprise
