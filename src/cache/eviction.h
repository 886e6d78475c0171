#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "cache/page_node.h"

namespace reprise {

/// Chooses what to give up. A thing's worth is the tokens that it saves for each page that it
/// takes, times its demand, over its age. So idle leaves go in order of last use, and checkpoints
/// thin out with age: when one goes, the next on its path saves that much more.
class EvictionPolicy {
 public:
  explicit EvictionPolicy(size_t page_tokens) : page_tokens_(page_tokens) {}

  void add(PageNode* leaf) { leaves_.emplace(leaf->release_order, leaf); }
  void remove(const PageNode* node) { leaves_.erase(node->release_order); }
  void add(Checkpoint* checkpoint);
  void remove(const Checkpoint* checkpoint);

  /// A leaf or a checkpoint, or neither if there is nothing to give up.
  struct Victim {
    PageNode* leaf = nullptr;
    Checkpoint* checkpoint = nullptr;
    double worth = 0;
  };

  /// The clock counts tokens computed.
  Victim victim(uint64_t now);

  static double worth(const Checkpoint& checkpoint, uint64_t now);

 private:
  size_t page_tokens_;
  std::map<uint64_t, PageNode*> leaves_;
  std::vector<Checkpoint*> checkpoints_;
};

}  // namespace reprise
