#include "cache/page_node.h"

namespace reprise {
namespace {

TokenSpan without_last(TokenSpan tokens) {
  return tokens.first(tokens.size() - 1);
}

}  // namespace

Checkpoint* last_checkpoint(PageNode* node, TokenSpan tail) {
  while (node != nullptr) {
    for (size_t size = tail.size() + 1; !node->checkpoints.empty() && size-- > 0;) {
      const auto found = node->checkpoints.find(tail.first(size));
      if (found != node->checkpoints.end()) return &found->second;
    }
    if (node->parent == nullptr) return nullptr;
    tail = without_last(node->tokens);
    node = node->parent;
  }
  return nullptr;
}

Checkpoint* previous_checkpoint(const Checkpoint& checkpoint) {
  PageNode* node = checkpoint.node;
  return checkpoint.tail.empty() ? last_checkpoint(node->parent, without_last(node->tokens))
                                 : last_checkpoint(node, without_last(checkpoint.tail));
}

}  // namespace reprise
