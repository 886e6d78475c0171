#include "cache/prefix_cache.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/error.h"

namespace reprise {

PrefixCache::PrefixCache(const Geometry& geometry, size_t capacity_pages, bool reuse,
                         std::vector<Tier*> tiers, std::shared_ptr<PageStore> store,
                         bool is_on_device)
    : geometry_(geometry),
      reuse_(reuse),
      is_on_device_(is_on_device),
      tiers_(reuse ? std::move(tiers) : std::vector<Tier*>()),
      // To spill a device's page, this thread would have to wait for a copy.
      spill_(tiers_.empty() || is_on_device ? nullptr : &tiers_.front()->spill()),
      pool_(store ? std::move(store)
                  : std::make_shared<HostPages>(geometry.page.bytes, capacity_pages),
            capacity_pages),
      policy_(geometry, capacity_pages),
      passages_(geometry.page.tokens) {
  for (const Tier* tier : tiers_) {
    has_relay_ |= tier->intake() == Intake::kRelay;
    if (tier->intake() != Intake::kDemoted) continue;
    // The margin's pages are in both the pool and the tier, so it is kept small.
    const size_t tier_pages = tier->load().capacity_bytes / geometry.page.bytes;
    demotion_margin_ = 1 + std::min(capacity_pages / 8, tier_pages / 4);
  }
}

// The tiers may still be copying from the pool.
PrefixCache::~PrefixCache() {
  for (Tier* tier : tiers_) tier->flush();
}

PrefixCache::Match PrefixCache::match(Prefix prefix) const {
  const Path path = find(prefix);
  const size_t whole = path.whole.size() * shape().tokens;
  Match match{.tokens = whole + path.partial_tokens, .matched = whole + path.partial_tokens};
  if (geometry_.checkpoint.needed()) {
    const Checkpoint* last =
        last_checkpoint(path.last_whole, prefix.tokens.subspan(whole, path.partial_tokens));
    match.tokens = last != nullptr ? last->position : 0;
  }
  // A sequence computes the pages past its checkpoint again, into pages of its own.
  for (const PageNode* node : std::span(path.whole).first(match.tokens / shape().tokens)) {
    match.leased_pages += node->leases > 0 ? 1 : 0;
    match.pinned_pages += node->leases == 0 && policy_.pins().keep(*node) ? 1 : 0;
  }
  return match;
}

PrefixCache::State PrefixCache::read(Prefix prefix) {
  const Path path = find(prefix);
  State state{.last = path.partial != nullptr ? path.partial : path.last_whole};
  for (const PageNode* node : path.whole) state.pages.push_back(node->page);
  if (path.partial != nullptr) state.pages.push_back(path.partial->page);
  if (Checkpoint* checkpoint =
          last_checkpoint(path.last_whole, prefix.tokens.last(path.partial_tokens))) {
    checkpoint->use(1, policy_.now());
    state.checkpoint = checkpoint->blocks.back()->pages();
  }
  return state;
}

std::unique_ptr<PrefixCache::Lease> PrefixCache::acquire(Prefix prefix, Purpose purpose,
                                                         Owner owner) {
  auto lease = std::make_unique<Lease>(*this, prefix.cache_namespace, purpose, owner);
  const Path path = find(prefix);
  lease->first_length_ = (path.whole.size() * shape().tokens) + path.partial_tokens;
  for (PageNode* node : path.whole) {
    hold(node);
    lease->push(node);
  }
  lease->length_ = path.whole.size() * shape().tokens;
  // Nothing has been evicted yet, and from here on the window's blocks cannot be.
  if (lease->has_window() && lease->first_length_ > 0) {
    const Checkpoint* checkpoint = last_checkpoint(
        path.last_whole, prefix.tokens.subspan(lease->length_, path.partial_tokens));
    if (checkpoint == nullptr || checkpoint->position != lease->first_length_)
      throw Error("a sliding window resumes only at a checkpoint");
    lease->resume_window(*checkpoint);
  }
  if (path.partial == nullptr) return lease;
  take_partial_page(*lease, path, prefix.tokens);
  // Others may go on from the same checkpoint, so the block that is not full is copied too.
  if (Window& window = lease->window_; lease->has_window())
    window.replace_last(copy_block(window[window.end() - 1]));
  return lease;
}

void PrefixCache::take_partial_page(Lease& lease, const Path& path, TokenSpan tokens) {
  if (path.partial->leases == 0 && path.partial->tokens.size() == path.partial_tokens) {
    // The sequence goes on where an idle page ends, so it can write into that very page.
    path.partial->lent.recall();
    hold(path.partial);
    lease.push(path.partial);
    lease.length_ += path.partial_tokens;
    return;
  }

  // Copy on write. Making room may evict the source, but that leaves its bytes as they are.
  if (available_pages() == 0) return;
  PageId source = path.partial->page;
  lease.reserve(lease.length_ + path.partial_tokens);
  if (lease.pages_.back() != source) store().copy(source, lease.pages_.back());
  lease.commit(tokens.subspan(lease.length_, path.partial_tokens));
}

std::vector<Passage> PrefixCache::find_passages(Prefix prefix, size_t first) const {
  return reuse_ ? passages_.find(prefix, first) : std::vector<Passage>();
}

std::vector<std::string_view> PrefixCache::cache_namespaces(std::string_view start) const {
  std::vector<std::string_view> names;
  for (auto root = roots_.lower_bound(start);
       root != roots_.end() && root->first.starts_with(start); ++root)
    names.emplace_back(root->first);
  return names;
}

std::unique_ptr<PrefixCache::Lease> PrefixCache::keep(PageNode* last, size_t spared) {
  // A page that is not full may have no lease but its writer's.
  if (last->tokens.size() < shape().tokens) last = last->parent;
  for (const PageNode* node = last; node->parent != nullptr; node = node->parent)
    spared += node->leases == 0 ? 1 : 0;
  return spare_pages(spared) < spared ? nullptr : lease_path(last, Purpose::kBlend);
}

std::unique_ptr<PrefixCache::Lease> PrefixCache::lease_path(PageNode* last, Purpose purpose) {
  std::vector<PageNode*> path;
  for (PageNode* node = last; node->parent != nullptr; node = node->parent) path.push_back(node);
  auto lease = std::make_unique<Lease>(*this, last->cache_namespace, purpose, Owner::kNobody);
  for (PageNode* node : std::views::reverse(path)) {
    hold(node);
    lease->push(node);
  }
  lease->length_ = last->end;
  return lease;
}

void PrefixCache::erase(std::span<const Owner> owners) {
  erased_.add(owners);
  std::vector<PageNode*> owned;
  for (auto& [page, node] : nodes_) {
    if (erased_.contains(node.owner)) owned.push_back(&node);
  }
  // From the leaves up, so that a page's heir is never a deleted owner.
  std::ranges::sort(owned, std::greater(), &PageNode::end);
  for (PageNode* node : owned) {
    node->owner = Owner::kNobody;
    if (node->leases == 0) reassign_or_erase(node);
  }
  drop_checkpoints_without_pages();
}

// A checkpoint is erased with the page that it stands in. One that was committed ahead of that page
// has no owner until the page comes, which it never does if the owner is deleted first.
void PrefixCache::drop_checkpoints_without_pages() {
  for (Checkpoint* checkpoint : std::vector(policy_.checkpoints())) {
    if (closest_child(*checkpoint->node, checkpoint->tail).second < checkpoint->tail.size())
      destroy(checkpoint);
  }
}

// An idle page without an owner stays only as part of another owner's prompt.
void PrefixCache::reassign_or_erase(PageNode* unowned) {
  if (unowned->children.empty()) return discard(unowned);
  unowned->owner = std::ranges::min(unowned->children | std::views::transform(&PageNode::owner));
}

void PrefixCache::pin(const Pin& pin) {
  policy_.pin(pin);
  for (Tier* tier : tiers_) tier->pin(pin);
}

TierLoad PrefixCache::load() const {
  return {name(), evictions_, used_pages() * shape().bytes, capacity_pages() * shape().bytes};
}

bool PrefixCache::is_draining() const {
  return std::ranges::any_of(tiers_, &Tier::is_draining);
}

size_t PrefixCache::spare_pages(size_t wanted) const {
  const Pins& pins = policy_.pins();
  const size_t most_pinned =
      pins.most_whole_pages() + (pins.count() * (1 + geometry_.most_checkpoint_pages()));
  const size_t available = available_pages();
  if (pins.count() == 0 || wanted + most_pinned <= available) return std::min(wanted, available);
  size_t pinned = 0;
  std::set<const Block*> blocks;
  for (const auto& [page, node] : nodes_) {
    if (node.leases == 0 && pins.keep(node)) ++pinned;
    for (const auto& [tail, checkpoint] : node.checkpoints) {
      if (!pins.keep(checkpoint)) continue;
      for (const SharedBlock& block : checkpoint.blocks) {
        if (!block->is_leased() && blocks.insert(block.get()).second)
          pinned += block->pages().size();
      }
    }
  }
  return std::min(wanted, available - pinned);
}

bool PrefixCache::prepare_page() {
  // The pages and checkpoints of a long turn.
  constexpr size_t kMostBytes = size_t{512} << 20U;
  return pool_.prepare_one(
      std::min(32 + (12 * geometry_.most_checkpoint_pages()), kMostBytes / shape().bytes));
}

void PrefixCache::prepare_for_restore() {
  constexpr size_t kFirstRestoreBytes = size_t{128} << 20U;
  while (pool_.prepare_one(kFirstRestoreBytes / shape().bytes)) {
  }
}

PageList PrefixCache::list(std::string_view suffix, size_t most) const {
  PageList list;
  std::vector<const PageNode*> nodes;
  for (const auto& [cache_namespace, root] : roots_) {
    if (!cache_namespace.ends_with(suffix)) continue;
    list.items.push_back({.cache_namespace = cache_namespace});
    nodes.push_back(root.get());
  }
  for (size_t parent = 0; parent < nodes.size() && !list.is_cut; ++parent) {
    for (const PageNode* child : nodes[parent]->children) {
      list.is_cut = nodes.size() >= most;
      if (list.is_cut) break;
      list.items.push_back({parent, child->tokens, "", child->owner});
      nodes.push_back(child);
    }
  }
  return list;
}

PrefixCache::Path PrefixCache::find(Prefix prefix) const {
  ++lookups_;
  const auto root = roots_.find(prefix.cache_namespace);
  if (root == roots_.end()) return {};
  TokenSpan tokens = prefix.tokens;
  for (Path path{.last_whole = root->second.get()};;) {
    const auto [child, shared] =
        closest_child(*path.last_whole, tokens.first(std::min(tokens.size(), shape().tokens)));
    if (shared < shape().tokens) {
      path.partial = child;
      path.partial_tokens = shared;
      return path;
    }
    path.whole.push_back(child);
    path.last_whole = child;
    tokens = tokens.subspan(shared);
  }
}

PageNode* PrefixCache::root_of(std::string_view cache_namespace) {
  // Clients choose salts, so namespaces that have lost all their pages must not pile up.
  if (roots_.size() > 2 * nodes_.size()) {
    std::erase_if(roots_, [](const auto& root) {
      return root.second->leases == 0 && root.second->children.empty() &&
             root.second->checkpoints.empty();
    });
  }
  auto& [name, root] = *roots_.try_emplace(std::string(cache_namespace)).first;
  if (!root)
    root = std::make_unique<PageNode>(
        PageNode{.key = root_key(cache_namespace), .cache_namespace = name});
  return root.get();
}

void PrefixCache::hold(PageNode* node) {
  if (node->leases++ > 0) return;
  pool_.lease(1);
  policy_.remove(node);
}

void PrefixCache::release(PageNode* node) {
  if (--node->leases > 0) return;
  pool_.end_lease(1);
  const bool is_full = node->tokens.size() == shape().tokens;
  if (!reuse_ || node->tokens.empty() || (!is_full && covered_by_sibling(node))) {
    destroy(node);
  } else if (node->owner == Owner::kNobody) {
    reassign_or_erase(node);
  } else if (node->evictable()) {
    policy_.add(node);
  }
}

// A checkpoint that goes frees only the blocks that no other shares.
void PrefixCache::free_up(size_t pages) {
  if (available_pages() < pages) throw Error("all {} cache pages are in use", pool_.capacity());
  while (pool_.free_pages() < pages) evict(policy_.victim(is_draining()));
}

// The same, but it evicts only what is worth less than `planned`. Returns whether that was enough.
bool PrefixCache::free_up_for(Checkpoint& planned, size_t pages) {
  if (available_pages() < pages) return false;
  while (pool_.free_pages() < pages) {
    const EvictionPolicy::Victim victim = policy_.victim(is_draining());
    const Checkpoint* previous = last_checkpoint(planned.node, planned.tail);
    planned.gap = planned.position - (previous != nullptr ? previous->position : 0);
    // In place of its predecessor, it would save that one's tokens as well.
    if (previous != nullptr && victim.checkpoint == previous) planned.gap += previous->gap;
    if (victim.worth > policy_.worth(planned, pages)) return false;
    evict(victim);
  }
  return true;
}

LeasedBlock PrefixCache::take_block(size_t pages) {
  free_up(pages);
  return LeasedBlock(std::make_shared<Block>(pool_, pages));
}

LeasedBlock PrefixCache::copy_block(const LeasedBlock& source) {
  LeasedBlock copy = take_block(source.pages().size());
  for (size_t i = 0; i < copy.pages().size(); ++i) store().copy(source.pages()[i], copy.pages()[i]);
  return copy;
}

// A new, empty page with one lease. It joins the tree with its first token.
PageNode* PrefixCache::create(PageNode* parent) {
  free_up(1);
  PageId page = pool_.allocate();
  PageNode& node = nodes_[page];
  node.page = page;
  node.parent = parent;
  node.cache_namespace = parent->cache_namespace;
  hold(&node);
  return &node;
}

void PrefixCache::evict(const EvictionPolicy::Victim& victim) {
  ++evictions_;
  if (victim.leaf == nullptr) return destroy(victim.checkpoint);
  discard(victim.leaf);
}

void PrefixCache::discard(PageNode* leaf) {
  PageNode* parent = leaf->parent;
  const Tokens tokens = leaf->tokens;
  destroy(leaf);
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
  PageId page = leaf->page;
  leaf->lent.recall();
  policy_.remove(leaf);
  policy_.add_ghost(leaf);
  passages_.remove(leaf);
  unlink(leaf);
  nodes_.erase(page);
  pool_.free(page);
  if (parent->evictable()) policy_.add(parent);
}

void PrefixCache::destroy(Checkpoint* checkpoint) {
  checkpoint->lent.recall();
  policy_.remove(checkpoint);
  auto& checkpoints = checkpoint->node->checkpoints;
  checkpoints.erase(checkpoints.find(checkpoint->tail));
}

// There must be no checkpoint at the same node and tail.
Checkpoint* PrefixCache::attach(Checkpoint checkpoint) {
  Tokens tail(checkpoint.tail.begin(), checkpoint.tail.end());
  PageNode* node = checkpoint.node;
  auto& [key, attached] = *node->checkpoints.emplace(std::move(tail), std::move(checkpoint)).first;
  attached.tail = key;
  const Checkpoint* previous = previous_checkpoint(attached);
  attached.gap = attached.position - (previous != nullptr ? previous->position : 0);
  policy_.add(&attached);
  return &attached;
}

// Appends to a page that the caller writes, and returns the page that the caller holds afterwards.
PageNode* PrefixCache::fill(PageNode* node, TokenSpan tokens, Owner owner) {
  unlink(node);
  node->owner = owner;
  node->tokens.insert(node->tokens.end(), tokens.begin(), tokens.end());
  node->end = node->parent->end + node->tokens.size();
  const PageNode::Children& siblings = node->parent->children;
  if (const auto twin = siblings.find(node);
      twin != siblings.end() && node->tokens.size() == shape().tokens) {
    PageNode* cached = *twin;
    hold(cached);
    node->tokens.clear();
    release(node);
    return cached;
  }
  if (node->tokens.size() == shape().tokens) {
    node->key = page_key(node->parent->key, node->tokens);
    policy_.arrive(node);
    passages_.add(node);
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
