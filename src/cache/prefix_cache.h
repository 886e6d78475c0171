// The prefix cache: for each namespace, a radix tree over token ids whose nodes are KV pages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/tokens.h"
#include "cache/eviction.h"
#include "cache/geometry.h"
#include "cache/pace.h"
#include "cache/page_list.h"
#include "cache/page_node.h"
#include "cache/page_pool.h"
#include "cache/passages.h"
#include "cache/tier.h"
#include "cache/window.h"

namespace reprise {

/// Owns every page and checkpoint, those of running sequences too, so what one sequence has
/// committed another can match at once. One thread uses a cache and its leases, and the cache
/// outlives them.
class PrefixCache {
 public:
  class Lease;

  /// Without `reuse`, nothing ever matches and a lease's pages are freed with it. The tiers, the
  /// nearest first, are offered all that is computed, and must outlive the cache. Without a `store`
  /// that has the pages, they are in main memory.
  PrefixCache(const Geometry& geometry, size_t capacity_pages, bool reuse = true,
              std::vector<Tier*> tiers = {}, std::shared_ptr<PageStore> store = nullptr,
              bool is_on_device = false);
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;
  ~PrefixCache();

  struct Match {
    /// Where a sequence can resume: at `matched`, or at the last checkpoint up to there.
    size_t tokens = 0;
    /// The longest prefix that has pages, to the token.
    size_t matched = 0;
    /// Whole pages up to `tokens` that a lease holds already, and that another gets for nothing.
    size_t leased_pages = 0;
    /// The whole pages up to `tokens` that are pinned and not leased.
    size_t pinned_pages = 0;
  };

  Match match(Prefix prefix) const;

  struct State {
    std::vector<PageId> pages;
    /// The checkpoint's pages without its window's blocks. Empty for a model that needs none, and
    /// for an empty prefix.
    PageTable checkpoint;
    /// The node of the last page.
    PageNode* last = nullptr;
  };

  /// The state at the end of a prefix that `match` found, to be read before the cache next changes.
  /// Counts as a use of its checkpoint.
  State read(Prefix prefix);

  /// Only `kCompute` offers pages to the tiers. It and `kBlend` count as a use of the pages for
  /// eviction, and the others do not.
  enum class Purpose : uint8_t { kCompute, kBackground, kRestore, kBlend };

  /// Leases the longest prefix that has pages. That takes up to `pages_for(matched) - leased_pages`
  /// available pages. With one too few, the lease ends at the last whole page. `owner` claims the
  /// pages when the lease ends.
  ///
  /// If it computes and the model's window is in blocks, `prefix` must end where `match` resumes.
  /// The lease then takes that checkpoint's window too, and throws Error if it cannot.
  std::unique_ptr<Lease> acquire(Prefix prefix, Purpose purpose = Purpose::kCompute,
                                 Owner owner = Owner::kListed);

  /// As `Passages::find`. To be read before the cache next changes.
  std::vector<Passage> find_passages(Prefix prefix, size_t first) const;

  /// Keeps the whole pages up to a passage's last from eviction. Null if fewer than `spared` pages
  /// would be left.
  std::unique_ptr<Lease> keep(PageNode* last, size_t spared);

  /// Holds the pages up to `last`, and claims none. It is not for writing to them.
  std::unique_ptr<Lease> lease_path(PageNode* last, Purpose purpose);

  /// The namespaces whose names start so.
  std::vector<std::string_view> cache_namespaces(std::string_view start) const;

  /// Removes the pages of deleted owners from the pool, but hands on those that another's page
  /// follows. One that is leased goes when its leases end, unless one of them claims it.
  void erase(std::span<const Owner> owners);

  /// A pin takes no page from a lease: it only puts its own last in line for eviction.
  void pin(const Pin& pin);
  void expire_pins(int64_t unix_now) { policy_.expire_pins(unix_now); }

  /// Offers the next pages to be evicted to any tier that takes those, so that `pages` can be taken
  /// with nothing lost once it is no longer draining.
  void demote(size_t pages);
  /// For between steps: the same for a margin of pages, so that a request seldom waits for it.
  void demote_ahead();

  /// For idle time: commits the memory of one more of the pages that the next request will take,
  /// since a first touch can be slower than the disk. False once there are enough.
  bool prepare_page();
  /// The same for a first request that may come before any idle time, and be restored.
  void prepare_for_restore();

  /// Up to `most` pages, the shallowest first, of the namespaces whose names end in `suffix`.
  PageList list(std::string_view suffix, size_t most) const;

  /// The pool's name, as `Tier::name`.
  const char* name() const { return is_on_device_ ? "vram" : "ram"; }
  TierLoad load() const;
  /// How often a prefix has been looked up in the tree, which takes time by its length.
  size_t lookups() const { return lookups_; }

  const Geometry& geometry() const { return geometry_; }
  PageStore& store() const { return pool_.store(); }
  const PageShape& shape() const { return geometry_.page; }
  /// The nearest first.
  const std::vector<Tier*>& tiers() const { return tiers_; }
  /// Whether any tier `is_draining`. Meanwhile the pages that are lent are the last to be evicted.
  bool is_draining() const;
  /// The time to prefill a token, against which a tier weighs its own speed.
  Pace& prefill_pace() { return prefill_pace_; }
  bool reuses() const { return reuse_; }
  size_t capacity_pages() const { return pool_.capacity(); }
  size_t used_pages() const { return pool_.used(); }
  /// Pages that are free or could be evicted.
  size_t available_pages() const { return pool_.available_pages(); }
  /// How many of `wanted` pages are available with no pinned one evicted.
  size_t spare_pages(size_t wanted) const;

 private:
  struct Path {
    std::vector<PageNode*> whole;
    PageNode* partial = nullptr;  // The next page, which matches in its first tokens only.
    size_t partial_tokens = 0;
    PageNode* last_whole = nullptr;  // The root if there is none, and null if there is no root.
  };

  Path find(Prefix prefix) const;
  void take_partial_page(Lease& lease, const Path& path, TokenSpan tokens);
  PageNode* root_of(std::string_view cache_namespace);
  void hold(PageNode* node);
  void release(PageNode* node);
  void free_up(size_t pages);
  bool free_up_for(Checkpoint& planned, size_t pages);
  LeasedBlock take_block(size_t pages);
  LeasedBlock copy_block(const LeasedBlock& source);
  PageNode* create(PageNode* parent);
  void evict(const EvictionPolicy::Victim& victim);
  void discard(PageNode* leaf);
  void reassign_or_erase(PageNode* unowned);
  void drop_checkpoints_without_pages();
  void destroy(PageNode* leaf);
  void destroy(Checkpoint* checkpoint);
  Checkpoint* attach(Checkpoint checkpoint);
  PageNode* fill(PageNode* node, TokenSpan tokens, Owner owner);
  void link(PageNode* node) const;
  static void unlink(PageNode* node);
  static bool covered_by_sibling(const PageNode* node);
  void drop_covered_sibling(PageNode* node);

  Geometry geometry_;
  bool reuse_;
  bool is_on_device_;
  std::vector<Tier*> tiers_;
  bool has_relay_ = false;
  Spill* spill_;
  Pace prefill_pace_;
  PagePool pool_;
  EvictionPolicy policy_;
  Passages passages_;
  std::map<std::string, std::unique_ptr<PageNode>, std::less<>> roots_;  // By namespace.
  std::unordered_map<PageId, PageNode> nodes_;
  ErasedOwners erased_;
  size_t demotion_margin_ = 0;  // In pages, or 0 if no tier takes demoted ones.
  size_t demoted_at_ = 0;       // The pool's allocations at the last demotion.
  bool has_new_leaves_ = false;
  size_t evictions_ = 0;
  mutable size_t lookups_ = 0;
};

/// A sequence's hold on its pages: none is evicted while it lasts. Positions from `length()` on
/// are its own to write; those before may be shared and must not change.
class PrefixCache::Lease {
 public:
  Lease(PrefixCache& cache, std::string_view cache_namespace, Purpose purpose, Owner owner);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  /// What was committed stays cached.
  ~Lease();

  size_t length() const { return length_; }
  /// How much of `length()` another sequence could resume after: up to the last checkpoint, if the
  /// model needs one.
  size_t resumable_length();

  /// Valid until the next `reserve` or `commit`.
  PageTable pages() const { return pages_; }
  std::span<PageNode* const> nodes() const { return nodes_; }
  PageTable window_pages() const { return window_.pages(); }
  /// Its pages, and those of its window and of checkpoints that are not yet committed.
  size_t held_pages() const;
  /// How many of its pages count for other leases, if each page is divided among its holders.
  double shared_pages() const;

  /// How much of `length` it could reach now, leaving the pins and room for one checkpoint.
  size_t reachable(size_t length) const;

  /// Adds pages and blocks until there is room for `length` tokens. Throws Error if none is
  /// available.
  void reserve(size_t length);

  /// Declares that the state of `tokens` now stands in the reserved positions after `length()`.
  /// A page that turns out to be cached already is exchanged for the cached one.
  void commit(TokenSpan tokens);

  /// Adds a checkpoint at `length()`, whose pages `write` fills; unless there is one already, or
  /// what would have to go for it is worth more. If `write` throws or returns false, none is added.
  /// It is not called where a snapshot has those pages.
  void add_checkpoint(double demand, const std::function<bool(PageTable)>& write);
  /// Pages for a step to fill, which `add_checkpoint` takes once `length()` is `position`. None if
  /// that checkpoint would not be worth them.
  PageTable reserve_snapshot(size_t position, double demand);
  /// The tiers get the checkpoint at this position however large it is.
  void set_turn(size_t position) { turn_ = position; }

  /// Sets pages aside for a checkpoint at `position` that is filled later. They must be available.
  std::vector<PageId> reserve_checkpoint(size_t position);
  /// Adds that checkpoint after `tokens`, unless one is there, and returns the one that is. The
  /// lease must have the whole pages of `tokens`. A page with the rest may be committed later.
  Checkpoint& commit_checkpoint(TokenSpan tokens, double demand);
  /// Counts as a use of the checkpoint after such `tokens`. Null if there is none.
  Checkpoint* renew_checkpoint(TokenSpan tokens, double demand);

 private:
  friend class PrefixCache;

  void push(PageNode* node);
  bool has_window() const {
    return cache_.geometry_.checkpoint.block_pages > 0 && purpose_ != Purpose::kRestore;
  }
  void resume_window(const Checkpoint& checkpoint);
  Checkpoint plan_checkpoint(std::pair<PageNode*, TokenSpan> after, size_t position,
                             double demand) const;
  bool finds_room(Checkpoint& planned, size_t pages);
  bool is_for_tiers(const Checkpoint& checkpoint) const;
  PageNode* last() { return nodes_.empty() ? root_ : nodes_.back(); }
  // The last whole page, and the tokens after it.
  std::pair<PageNode*, TokenSpan> end();
  std::pair<PageNode*, TokenSpan> end_of(TokenSpan tokens);
  Owner owner() const { return cache_.erased_.contains(owner_) ? Owner::kNobody : owner_; }
  bool deposits() const {
    return !cache_.tiers_.empty() && purpose_ == Purpose::kCompute && owner() != Owner::kNobody;
  }
  void offer_all();
  void demote();
  void lend_all(Deposit& deposit, size_t first_checkpoint);
  void lend(PageNode& page, Deposit& deposit, bool is_host_only = false) const;
  void lend(Checkpoint& checkpoint, Deposit& deposit, bool is_for_host = false) const;
  void send(Deposit deposit) const;

  PrefixCache& cache_;
  std::string cache_namespace_;
  Purpose purpose_;
  Owner owner_;
  PageNode* root_;
  std::vector<PageNode*> nodes_;
  std::vector<PageId> pages_;
  Window window_;
  std::vector<LeasedBlock> restored_;
  std::map<size_t, LeasedBlock> snapshots_;  // By position.
  size_t turn_ = 0;
  size_t length_ = 0;
  size_t first_length_ = 0;
  bool has_offered_start_ = false;
};

}  // namespace reprise
