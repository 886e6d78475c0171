#pragma once

#include <cstdint>
#include <map>

#include "cache/page_node.h"

namespace reprise {

/// Chooses which idle leaf to give up: the least recently used.
class EvictionPolicy {
 public:
  void add(PageNode* leaf) { leaves_.emplace(leaf->last_used, leaf); }
  void remove(const PageNode* node) { leaves_.erase(node->last_used); }

  /// Null if there is no idle leaf.
  PageNode* victim() const { return leaves_.empty() ? nullptr : leaves_.begin()->second; }

 private:
  std::map<uint64_t, PageNode*> leaves_;
};

}  // namespace reprise
