#include "cache/prefix_cache.h"

#include <algorithm>
#include <cstring>
#include <iterator>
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

PrefixCache::Match PrefixCache::match(Prefix prefix) const {
  const Path path = find(prefix);
  const size_t whole = path.whole.size() * shape_.tokens;
  Match match{.tokens = whole + path.partial_tokens, .seen = whole + path.partial_tokens};
  for (const PageNode* node : path.whole) match.leased_pages += node->leases > 0 ? 1 : 0;
  if (checkpoint_shape_.needed()) {
    const Checkpoint* last =
        last_checkpoint(path.last_whole, prefix.tokens.subspan(whole, path.partial_tokens));
    match.tokens = last != nullptr ? last->position : 0;
  }
  return match;
}

PrefixCache::State PrefixCache::read(Prefix prefix) {
  const Path path = find(prefix);
  State state;
  for (const PageNode* node : path.whole) state.pages.push_back(node->page);
  if (path.partial != nullptr) state.pages.push_back(path.partial->page);
  if (Checkpoint* checkpoint =
          last_checkpoint(path.last_whole, prefix.tokens.last(path.partial_tokens))) {
    checkpoint->demand = std::max(checkpoint->demand, 1.0);
    checkpoint->last_used = clock_;
    state.checkpoint = checkpoint->pages;
  }
  return state;
}

std::unique_ptr<PrefixCache::Lease> PrefixCache::acquire(Prefix prefix) {
  auto lease = std::make_unique<Lease>(*this, root_of(prefix.space));
  const Path path = find(prefix);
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
  lease->commit(prefix.tokens.subspan(lease->length_, path.partial_tokens));
  return lease;
}

PrefixCache::Path PrefixCache::find(Prefix prefix) const {
  const auto root = roots_.find(prefix.space);
  if (root == roots_.end()) return {};
  TokenSpan tokens = prefix.tokens;
  for (Path path{.last_whole = root->second.get()};;) {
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

PageNode* PrefixCache::root_of(std::string_view space) {
  // Clients choose salts, so namespaces that have lost all their pages must not pile up.
  if (roots_.size() > 2 * nodes_.size()) {
    std::erase_if(roots_, [](const auto& root) {
      return root.second->leases == 0 && root.second->children.empty();
    });
  }
  std::unique_ptr<PageNode>& root = roots_[std::string(space)];
  if (!root) root = std::make_unique<PageNode>();
  return root.get();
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

}  // namespace reprise
