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

  void add(PageNode* leaf) { leaves_.emplace(leaf->last_used, leaf); }
  void remove(const PageNode* node) { leaves_.erase(node->last_used); }
  void add(Checkpoint* checkpoint) { checkpoints_.push_back(checkpoint); }
  void remove(const Checkpoint* checkpoint) { std::erase(checkpoints_, checkpoint); }

  /// A leaf or a checkpoint, or neither if there is nothing to give up.
  struct Victim {
    PageNode* leaf = nullptr;
    Checkpoint* checkpoint = nullptr;
    double worth = 0;
  };

  /// The clock counts tokens computed.
  Victim victim(uint64_t now);

  static double worth(double tokens_per_page, uint64_t age);

 private:
  size_t page_tokens_;
  std::map<uint64_t, PageNode*> leaves_;
  std::vector<Checkpoint*> checkpoints_;
};

}  // namespace reprise
