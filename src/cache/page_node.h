#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "base/owner.h"
#include "base/tokens.h"
#include "cache/block.h"
#include "cache/demand.h"
#include "cache/loan.h"

namespace reprise {

struct PageNode;

/// Dictionary order, in which the entry that shares most with a query is next to where it would go.
struct ByTokens {
  using is_transparent = void;
  static TokenSpan key(const PageNode* node);
  static TokenSpan key(TokenSpan tokens) { return tokens; }
  bool operator()(const auto& a, const auto& b) const {
    return std::ranges::lexicographical_compare(key(a), key(b));
  }
};

/// The state at one position that pages cannot hold. Its bytes are spread over pages of the pool.
struct Checkpoint {
  /// It stands `tail` after the end of this node. It belongs to no child, since any of those that
  /// start with `tail` will do for the rest of the state.
  PageNode* node = nullptr;
  TokenSpan tail;
  size_t position = 0;
  /// The blocks of its window, of which it shares the whole ones, and then one for the rest.
  std::vector<SharedBlock> blocks;

  /// The tokens that it saves: those since the checkpoint before it, when that was last looked up.
  size_t gap = 0;
  /// How likely it is to be wanted, beside a page of the same age. Above 1, prompts have parted
  /// here.
  double demand = 1;
  /// The tokens up to the checkpoint that last followed it, or 0 if it is the last on its path.
  size_t reach = 0;
  /// In ticks of `Demand::now`.
  uint64_t last_used = 0;
  Lent lent;

  void use(double new_demand, uint64_t now) {
    demand = std::max(demand, new_demand);
    last_used = now;
  }
  std::vector<PageId> pages() const;
  /// Its pages, with each block divided among its holders.
  double share_of_pages() const;
};

/// A node of the prefix tree: one page, and the tokens whose state it holds. Only a full page has
/// children or checkpoints.
struct PageNode {
  using Children = std::multiset<PageNode*, ByTokens>;
  using Queue = std::multimap<uint64_t, PageNode*>;

  Tokens tokens;
  /// The position after its last token.
  size_t end = 0;
  /// For a root or a full page, a quick hash of its namespace and all tokens up to its end. Ghosts
  /// and pins go by it, and matches never do.
  uint64_t key = 0;
  PageId page = nullptr;
  PageNode* parent = nullptr;
  /// The name of its namespace, which lasts as long as its root.
  std::string_view cache_namespace;
  /// Its number among the full pages, or 0.
  uint64_t arrival = 0;
  Children children;
  /// By their tails, which are shorter than a page.
  std::map<Tokens, Checkpoint, ByTokens> checkpoints;
  /// A lease holds its whole path, so an idle node has only idle descendants. A page that is not
  /// full has no other lease while it has a writer.
  size_t leases = 0;
  PageUse mark;
  Owner owner = Owner::kNobody;
  /// The node's eviction queue and its entry there, while it can be evicted.
  Queue* queue = nullptr;
  Queue::iterator place;
  Lent lent;
  /// The page has been demoted since its last use, or is blended and never will be.
  bool is_demoted = false;

  bool evictable() const { return leases == 0 && children.empty() && parent != nullptr; }
};

inline TokenSpan ByTokens::key(const PageNode* node) {
  return node->tokens;
}

uint64_t root_key(std::string_view cache_namespace);
uint64_t page_key(uint64_t parent, TokenSpan tokens);

/// The child that shares most with `tokens`, and how much.
std::pair<PageNode*, size_t> closest_child(const PageNode& parent, TokenSpan tokens);

/// The last checkpoint on the way from the root to the end of `node`, and then along `tail`.
Checkpoint* last_checkpoint(PageNode* node, TokenSpan tail);

/// The one before it on its path, or null.
Checkpoint* previous_checkpoint(const Checkpoint& checkpoint);

}  // namespace reprise
