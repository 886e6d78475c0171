#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "base/tokens.h"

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
  std::vector<std::byte*> pages;

  /// The tokens that it saves: those since the checkpoint before it, when that was last looked up.
  size_t gap = 0;
  /// How likely it is to be wanted, beside a page of the same age.
  double demand = 1;
  /// The tokens up to the checkpoint that last followed it, or 0 if it is the last on its path.
  size_t reach = 0;
  uint64_t last_used = 0;
};

/// A node of the prefix tree: one page, and the tokens whose state it holds. Only a full page has
/// children or checkpoints.
struct PageNode {
  using Children = std::multiset<PageNode*, ByTokens>;

  Tokens tokens;
  std::byte* page = nullptr;
  PageNode* parent = nullptr;
  Children children;
  /// By their tails, which are shorter than a page.
  std::map<Tokens, Checkpoint, ByTokens> checkpoints;
  /// A lease holds its whole path, so an idle node has only idle descendants. A page that is not
  /// full has at most one lease, its writer.
  size_t leases = 0;
  /// When its last lease ended, and how many leases on pages had ended by then.
  uint64_t last_used = 0;
  uint64_t release_order = 0;

  bool evictable() const { return leases == 0 && children.empty() && parent != nullptr; }
};

inline TokenSpan ByTokens::key(const PageNode* node) {
  return node->tokens;
}

/// The last checkpoint on the way from the root to the end of `node`, and then along `tail`.
Checkpoint* last_checkpoint(PageNode* node, TokenSpan tail);

/// The one before it on its path, or null.
Checkpoint* previous_checkpoint(const Checkpoint& checkpoint);

}  // namespace reprise
