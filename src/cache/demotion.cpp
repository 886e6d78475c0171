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

// Each victim is leased until the end, so that the policy names the next.
void PrefixCache::demote(size_t pages) {
  if (demotion_margin_ == 0) return;
  std::vector<std::unique_ptr<Lease>> victims;
  for (size_t covered = pool_.free_pages(); covered < pages;) {
    PageNode* leaf = policy_.least_leaf(false).leaf;
    if (leaf == nullptr) return;
    // The pages up to a fork stay for its other branches.
    for (const PageNode* page = leaf;
         page->parent != nullptr && page->leases == 0 && page->children.size() <= 1;
         page = page->parent)
      ++covered;
    victims.push_back(lease_path(leaf, Purpose::kRestore));
    if (!leaf->is_demoted) victims.back()->demote();
  }
}

}  // namespace reprise
