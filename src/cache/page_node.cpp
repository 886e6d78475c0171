#include "cache/page_node.h"

#include "base/digest.h"

namespace reprise {
namespace {

TokenSpan without_last(TokenSpan tokens) {
  return tokens.first(tokens.size() - 1);
}

}  // namespace

std::vector<PageId> Checkpoint::pages() const {
  std::vector<PageId> all;
  for (const SharedBlock& block : blocks)
    all.insert(all.end(), block->pages().begin(), block->pages().end());
  return all;
}

double Checkpoint::share_of_pages() const {
  double share = 0;
  for (const SharedBlock& block : blocks)
    share += static_cast<double>(block->pages().size()) / static_cast<double>(block.use_count());
  return share;
}

uint64_t root_key(std::string_view cache_namespace) {
  return quick_hash(bytes_of(cache_namespace));
}

uint64_t page_key(uint64_t parent, TokenSpan tokens) {
  return quick_hash(std::as_bytes(tokens), parent);
}

std::pair<PageNode*, size_t> closest_child(const PageNode& parent, TokenSpan tokens) {
  // Most of a long path has no branch.
  if (parent.children.size() == 1) {
    PageNode* only = *parent.children.begin();
    if (std::equal(tokens.begin(), tokens.end(), only->tokens.begin(), only->tokens.end()) &&
        !tokens.empty())
      return {only, tokens.size()};
  }
  std::pair<PageNode*, size_t> best{nullptr, 0};
  const auto consider = [&](PageNode* child) {
    const size_t shared = common_prefix(child->tokens, tokens);
    if (shared > best.second) best = {child, shared};
  };
  const auto next = parent.children.lower_bound(tokens);
  if (next != parent.children.begin()) consider(*std::prev(next));
  if (next != parent.children.end()) consider(*next);
  return best;
}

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
