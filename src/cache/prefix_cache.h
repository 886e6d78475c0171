// The prefix cache: a radix tree over token ids whose nodes are KV pages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/tokens.h"
#include "cache/eviction.h"
#include "cache/page_node.h"
#include "cache/page_pool.h"

namespace reprise {

/// Owns every page, those of running sequences too, so what one sequence has committed another can
/// match at once. One thread uses a cache and its leases, and the cache outlives them.
class PrefixCache {
 public:
  class Lease;

  /// Without `reuse`, nothing ever matches and a lease's pages are freed with it.
  PrefixCache(PageShape shape, size_t capacity_pages, bool reuse = true);
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;

  struct Match {
    size_t tokens = 0;
    /// Whole pages among them that a lease holds already, and that another gets for nothing.
    size_t leased_pages = 0;
  };

  /// The longest cached prefix of `tokens`, to the token.
  Match match(TokenSpan tokens) const;

  /// Leases that prefix. Takes `pages_for(match.tokens) - match.leased_pages` available pages,
  /// which the caller must have seen to be there.
  std::unique_ptr<Lease> acquire(TokenSpan tokens);

  const PageShape& shape() const { return shape_; }
  bool reuses() const { return reuse_; }
  size_t capacity_pages() const { return pool_.capacity(); }
  size_t used_pages() const { return pool_.used(); }
  /// Pages that are free or could be evicted.
  size_t available_pages() const { return pool_.capacity() - leased_pages_; }

 private:
  struct Path {
    std::vector<PageNode*> whole;
    PageNode* partial = nullptr;  // The next page, which matches in its first tokens only.
    size_t partial_tokens = 0;
  };

  Path find(TokenSpan tokens) const;
  void hold(PageNode* node);
  void release(PageNode* node);
  PageNode* create(PageNode* parent);
  void destroy(PageNode* leaf);
  PageNode* fill(PageNode* node, TokenSpan tokens);
  void link(PageNode* node) const;
  static void unlink(PageNode* node);
  static bool covered_by_sibling(const PageNode* node);
  void drop_covered_sibling(PageNode* node);

  PageShape shape_;
  bool reuse_;
  PagePool pool_;
  EvictionPolicy policy_;
  PageNode root_;
  std::unordered_map<const std::byte*, PageNode> nodes_;
  size_t leased_pages_ = 0;
  uint64_t clock_ = 0;
};

/// A sequence's hold on its pages: none is evicted while it lasts. Positions from `length()` on
/// are its own to write; those before may be shared and must not change.
class PrefixCache::Lease {
 public:
  explicit Lease(PrefixCache& cache) : cache_(cache) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  /// What was committed stays cached.
  ~Lease();

  size_t length() const { return length_; }

  /// Valid until the next `reserve` or `commit`.
  PageTable pages() const { return pages_; }

  /// Adds pages until there is room for `length` tokens. Throws Error if none is available.
  void reserve(size_t length);

  /// Declares that the state of `tokens` now stands in the reserved positions after `length()`.
  /// A page that turns out to be cached already is exchanged for the cached one.
  void commit(TokenSpan tokens);

 private:
  friend class PrefixCache;

  void push(PageNode* node);
  PageNode* last() { return nodes_.empty() ? &cache_.root_ : nodes_.back(); }

  PrefixCache& cache_;
  std::vector<PageNode*> nodes_;
  std::vector<std::byte*> pages_;
  size_t length_ = 0;
};

}  // namespace reprise
