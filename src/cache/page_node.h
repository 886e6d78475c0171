#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>

#include "base/tokens.h"

namespace reprise {

/// A node of the prefix tree: one page, and the tokens whose state it holds. Only a full page has
/// children.
struct PageNode {
  /// In dictionary order, the child that shares most with a query is next to where it would go.
  struct ByTokens {
    using is_transparent = void;
    static TokenSpan key(const PageNode* node) { return node->tokens; }
    static TokenSpan key(TokenSpan tokens) { return tokens; }
    bool operator()(const auto& a, const auto& b) const {
      return std::ranges::lexicographical_compare(key(a), key(b));
    }
  };
  using Children = std::multiset<PageNode*, ByTokens>;

  Tokens tokens;
  std::byte* page = nullptr;
  PageNode* parent = nullptr;
  Children children;
  /// A lease holds its whole path, so an idle node has only idle descendants. A page that is not
  /// full has at most one lease, its writer.
  size_t leases = 0;
  /// When its last lease ended, on a clock that never gives two nodes the same time.
  uint64_t last_used = 0;

  bool evictable() const { return leases == 0 && children.empty() && parent != nullptr; }
};

}  // namespace reprise
