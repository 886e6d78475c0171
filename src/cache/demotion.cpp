// How the pool gives a tier the pages that it is about to evict.
#include "cache/prefix_cache.h"

namespace reprise {

// Looking for victims takes time by their length, so it waits until they may have changed.
void PrefixCache::demote_ahead() {
  if (!has_new_leaves_ && pool_.allocations() - demoted_at_ < demotion_margin_ / 4) return;
  has_new_leaves_ = false;
  demoted_at_ = pool_.allocations();
  demote(demotion_margin_);
}

// Each victim is kept out of the policy's queues until the end, so that it names the next.
void PrefixCache::demote(size_t pages) {
  if (demotion_margin_ == 0) return;
  std::vector<PageNode*> victims;
  for (size_t covered = pool_.free_pages(); covered < pages;) {
    PageNode* leaf = policy_.least_leaf(false).leaf;
    if (leaf == nullptr) break;
    policy_.remove(victims.emplace_back(leaf));
    // The pages up to a fork stay for its other branches.
    for (const PageNode* page = leaf;
         page->parent != nullptr && page->leases == 0 && page->children.size() <= 1;
         page = page->parent)
      ++covered;
  }
  for (PageNode* leaf : victims) {
    policy_.add(leaf);
    if (!leaf->is_demoted) lease_path(leaf, Purpose::kRestore)->demote();
  }
}

}  // namespace reprise
