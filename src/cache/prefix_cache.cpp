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

PrefixCache::PrefixCache(PageShape shape, size_t capacity_pages, bool reuse)
    : shape_(shape), reuse_(reuse), pool_(shape.bytes, capacity_pages) {}

PrefixCache::Match PrefixCache::match(TokenSpan tokens) const {
  const Path path = find(tokens);
  const auto leased =
      std::ranges::count_if(path.whole, [](auto* node) { return node->leases > 0; });
  return {(path.whole.size() * shape_.tokens) + path.partial_tokens, static_cast<size_t>(leased)};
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

  // Copy on write. Making room evicts one page at most: if that is the source, we get its bytes.
  const std::byte* source = path.partial->page;
  lease->reserve(lease->length_ + path.partial_tokens);
  std::byte* copy = lease->pages_.back();
  if (copy != source) std::memcpy(copy, source, shape_.bytes);
  lease->commit(tokens.subspan(lease->length_, path.partial_tokens));
  return lease;
}

PrefixCache::Path PrefixCache::find(TokenSpan tokens) const {
  Path path;
  for (const PageNode* parent = &root_;;) {
    const auto [child, shared] =
        closest_child(*parent, tokens.first(std::min(tokens.size(), shape_.tokens)));
    if (shared < shape_.tokens) {
      path.partial = child;
      path.partial_tokens = shared;
      return path;
    }
    path.whole.push_back(child);
    parent = child;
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
  node->last_used = ++clock_;
  if (!reuse_ || node->tokens.empty() || covered_by_sibling(node)) {
    destroy(node);
  } else if (node->evictable()) {
    policy_.add(node);
  }
}

// A new, empty page with one lease. It joins the tree with its first token.
PageNode* PrefixCache::create(PageNode* parent) {
  if (pool_.full()) {
    PageNode* victim = policy_.victim();
    if (victim == nullptr) throw Error("all {} cache pages are in use", pool_.capacity());
    destroy(victim);
  }
  std::byte* page = pool_.allocate();
  PageNode& node = nodes_[page];
  node.page = page;
  node.parent = parent;
  hold(&node);
  return &node;
}

void PrefixCache::destroy(PageNode* leaf) {
  PageNode* parent = leaf->parent;
  std::byte* page = leaf->page;
  policy_.remove(leaf);
  unlink(leaf);
  nodes_.erase(page);
  pool_.free(page);
  if (parent->evictable()) policy_.add(parent);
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

void PrefixCache::Lease::reserve(size_t length) {
  while (nodes_.size() < cache_.shape_.pages_for(length)) push(cache_.create(last()));
}

void PrefixCache::Lease::commit(TokenSpan tokens) {
  const size_t page_tokens = cache_.shape_.tokens;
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

void PrefixCache::Lease::push(PageNode* node) {
  nodes_.push_back(node);
  pages_.push_back(node->page);
}

}  // namespace reprise
