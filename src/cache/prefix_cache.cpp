#include "cache/prefix_cache.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace reprise {
namespace {

bool starts_with(TokenSpan tokens, TokenSpan prefix) {
  return common_prefix(tokens, prefix) == prefix.size();
}

// The child that shares most with `tokens`, and how much.
std::pair<PageNode*, size_t> closest_child(const PageNode& parent, TokenSpan tokens) {
  std::pair<PageNode*, size_t> best{nullptr, 0};
  const auto consider = [&](PageNode* child) {
    const size_t shared = common_prefix(child->tokens, tokens);
    if (shared > best.second) best = {child, shared};
  };
  const auto next = parent.children.lower_bound(tokens);
  if (next != parent.children.begin()) consider(*std::prev(next));
  if (next != parent.children.end()) consider(*next);
  return best;
}

}  // namespace

PrefixCache::PrefixCache(PageShape shape, size_t capacity_pages, bool reuse,
                         CheckpointShape checkpoint_shape)
    : shape_(shape),
      checkpoint_shape_(checkpoint_shape),
      reuse_(reuse),
      pool_(shape.bytes, capacity_pages),
      policy_(shape.tokens) {}

PrefixCache::Match PrefixCache::match(TokenSpan tokens) const {
  const Path path = find(tokens);
  const size_t whole = path.whole.size() * shape_.tokens;
  Match match{.tokens = whole + path.partial_tokens, .seen = whole + path.partial_tokens};
  for (const PageNode* node : path.whole) match.leased_pages += node->leases > 0 ? 1 : 0;
  if (checkpoint_shape_.needed()) {
    const Checkpoint* last =
        last_checkpoint(path.last_whole, tokens.subspan(whole, path.partial_tokens));
    match.tokens = last != nullptr ? last->position : 0;
  }
  return match;
}

PrefixCache::State PrefixCache::read(TokenSpan prefix) {
  const Path path = find(prefix);
  State state;
  for (const PageNode* node : path.whole) state.pages.push_back(node->page);
  if (path.partial != nullptr) state.pages.push_back(path.partial->page);
  if (Checkpoint* checkpoint = last_checkpoint(path.last_whole, prefix.last(path.partial_tokens))) {
    checkpoint->demand += 1;
    checkpoint->last_used = clock_;
    state.checkpoint = checkpoint->pages;
  }
  return state;
}

std::unique_ptr<PrefixCache::Lease> PrefixCache::acquire(TokenSpan tokens) {
  const Path path = find(tokens);
  auto lease = std::make_unique<Lease>(*this);
  for (PageNode* node : path.whole) {
    hold(node);
    lease->push(node);
  }
  lease->length_ = path.whole.size() * shape_.tokens;
  if (path.partial == nullptr) return lease;

  if (path.partial->leases == 0 && path.partial->tokens.size() == path.partial_tokens) {
    // The sequence goes on where an idle page ends, so it can write into that very page.
    hold(path.partial);
    lease->push(path.partial);
    lease->length_ += path.partial_tokens;
    return lease;
  }

  // Copy on write. Making room may evict the source, but that leaves its bytes as they are.
  if (available_pages() == 0) return lease;
  const std::byte* source = path.partial->page;
  lease->reserve(lease->length_ + path.partial_tokens);
  std::byte* copy = lease->pages_.back();
  if (copy != source) std::memcpy(copy, source, shape_.bytes);
  lease->commit(tokens.subspan(lease->length_, path.partial_tokens));
  return lease;
}

PrefixCache::Path PrefixCache::find(TokenSpan tokens) const {
  for (Path path{.last_whole = root_.get()};;) {
    const auto [child, shared] =
        closest_child(*path.last_whole, tokens.first(std::min(tokens.size(), shape_.tokens)));
    if (shared < shape_.tokens) {
      path.partial = child;
      path.partial_tokens = shared;
      return path;
    }
    path.whole.push_back(child);
    path.last_whole = child;
    tokens = tokens.subspan(shared);
  }
}

void PrefixCache::hold(PageNode* node) {
  if (node->leases++ > 0) return;
  ++leased_pages_;
  policy_.remove(node);
}

void PrefixCache::release(PageNode* node) {
  if (--node->leases > 0) return;
  --leased_pages_;
  node->last_used = clock_;
  node->release_order = ++releases_;
  if (!reuse_ || node->tokens.empty() || covered_by_sibling(node)) {
    destroy(node);
  } else if (node->evictable()) {
    policy_.add(node);
  }
}

// A new, empty page with one lease. It joins the tree with its first token.
PageNode* PrefixCache::create(PageNode* parent) {
  if (available_pages() == 0) throw Error("all {} cache pages are in use", pool_.capacity());
  if (pool_.free_pages() == 0) evict(policy_.victim(clock_));
  std::byte* page = pool_.allocate();
  PageNode& node = nodes_[page];
  node.page = page;
  node.parent = parent;
  hold(&node);
  return &node;
}

void PrefixCache::evict(const EvictionPolicy::Victim& victim) {
  if (victim.leaf == nullptr) {
    destroy(victim.checkpoint);
    return;
  }
  PageNode* parent = victim.leaf->parent;
  const Tokens tokens = victim.leaf->tokens;
  destroy(victim.leaf);
  // Checkpoints within the page go with it, unless a sibling holds their tokens too.
  const size_t kept = closest_child(*parent, tokens).second;
  for (size_t size = kept + 1; size <= tokens.size() && !parent->checkpoints.empty(); ++size) {
    const auto orphan = parent->checkpoints.find(TokenSpan(tokens).first(size));
    if (orphan != parent->checkpoints.end()) destroy(&orphan->second);
  }
}

void PrefixCache::destroy(PageNode* leaf) {
  while (!leaf->checkpoints.empty()) destroy(&leaf->checkpoints.begin()->second);
  PageNode* parent = leaf->parent;
  std::byte* page = leaf->page;
  policy_.remove(leaf);
  unlink(leaf);
  nodes_.erase(page);
  pool_.free(page);
  if (parent->evictable()) policy_.add(parent);
}

void PrefixCache::destroy(Checkpoint* checkpoint) {
  policy_.remove(checkpoint);
  for (std::byte* page : checkpoint->pages) pool_.free(page);
  auto& checkpoints = checkpoint->node->checkpoints;
  checkpoints.erase(checkpoints.find(checkpoint->tail));
}

Checkpoint* PrefixCache::create_checkpoint(PageNode* node, TokenSpan tail, size_t position,
                                           double demand) {
  const size_t pages = ceil_div(checkpoint_shape_.bytes_at(position), shape_.bytes);
  if (!reuse_ || position == 0 || pages == 0 || pages > available_pages()) return nullptr;
  Checkpoint* previous = last_checkpoint(node, tail);
  const auto gap = [&] { return position - (previous != nullptr ? previous->position : 0); };
  if (gap() == 0) {
    previous->demand = std::max(previous->demand, demand);
    previous->last_used = clock_;
    return nullptr;
  }
  Checkpoint planned{.node = node,
                     .position = position,
                     .pages = std::vector<std::byte*>(pages),
                     .demand = demand,
                     .last_used = clock_};
  while (pool_.free_pages() < pages) {
    const EvictionPolicy::Victim victim = policy_.victim(clock_);
    // In place of its predecessor, it would save that one's tokens as well.
    planned.gap =
        gap() + (previous != nullptr && victim.checkpoint == previous ? previous->gap : 0);
    if (victim.worth > EvictionPolicy::worth(planned, clock_)) return nullptr;
    evict(victim);
    previous = last_checkpoint(node, tail);
  }
  auto& [key, checkpoint] =
      *node->checkpoints.emplace(Tokens(tail.begin(), tail.end()), std::move(planned)).first;
  checkpoint.tail = key;
  checkpoint.gap = gap();
  for (std::byte*& page : checkpoint.pages) page = pool_.allocate();
  policy_.add(&checkpoint);
  return &checkpoint;
}

// Appends to a page that the caller writes, and returns the page that the caller holds afterwards.
PageNode* PrefixCache::fill(PageNode* node, TokenSpan tokens) {
  unlink(node);
  node->tokens.insert(node->tokens.end(), tokens.begin(), tokens.end());
  const PageNode::Children& siblings = node->parent->children;
  if (const auto twin = siblings.find(node);
      twin != siblings.end() && node->tokens.size() == shape_.tokens) {
    PageNode* cached = *twin;
    hold(cached);
    node->tokens.clear();
    release(node);
    return cached;
  }
  drop_covered_sibling(node);
  link(node);
  return node;
}

void PrefixCache::link(PageNode* node) const {
  if (reuse_) node->parent->children.insert(node);
}

void PrefixCache::unlink(PageNode* node) {
  PageNode::Children& siblings = node->parent->children;
  const auto [first, last] = siblings.equal_range(node);
  if (const auto own = std::find(first, last, node); own != last) siblings.erase(own);
}

bool PrefixCache::covered_by_sibling(const PageNode* node) {
  const PageNode::Children& siblings = node->parent->children;
  auto next = siblings.lower_bound(node);
  if (*next == node) ++next;
  return next != siblings.end() && starts_with((*next)->tokens, node->tokens);
}

// An idle page is never a prefix of a sibling, so only leased pages can stand between one that
// `node` now covers and `node`'s place in the order.
void PrefixCache::drop_covered_sibling(PageNode* node) {
  const PageNode::Children& siblings = node->parent->children;
  for (auto at = siblings.upper_bound(node); at != siblings.begin();) {
    PageNode* sibling = *--at;
    if (sibling->leases > 0) continue;
    if (starts_with(node->tokens, sibling->tokens)) destroy(sibling);
    return;
  }
}

PrefixCache::Lease::~Lease() {
  for (PageNode* node : std::views::reverse(nodes_)) cache_.release(node);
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
                                        const std::function<void(PageTable)>& write) {
  const size_t whole = length_ / cache_.shape_.tokens;
  const TokenSpan tail = whole < nodes_.size() ? TokenSpan(nodes_[whole]->tokens) : TokenSpan();
  PageNode* node = whole > 0 ? nodes_[whole - 1] : cache_.root_.get();
  Checkpoint* checkpoint = cache_.create_checkpoint(node, tail, length_, demand);
  try {
    if (checkpoint != nullptr) write(checkpoint->pages);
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
