#include "routes/cache_tree.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>
#include <utility>
#include <vector>

#include "insight/text_change.h"

namespace reprise {
namespace {

constexpr size_t kMostPages = 20'000;
constexpr size_t kMostSpans = 400;

// The pages of all tiers as one tree.
class MergedTree {
 public:
  // Text is shown only in the namespace `unsalted`, and only for the owners in `shown`.
  MergedTree(const Tokenizer& tokenizer, size_t page_bytes, std::string unsalted,
             std::unordered_set<Owner> shown)
      : tokenizer_(tokenizer),
        page_bytes_(page_bytes),
        unsalted_(std::move(unsalted)),
        shown_(std::move(shown)) {}

  void add(const PageList& list, const char* tier) {
    std::vector<size_t> indices;
    for (const PageList::Item& item : list.items) {
      const bool is_root = item.parent == PageList::kNoParent;
      const size_t parent = is_root ? PageList::kNoParent : indices[item.parent];
      const size_t index =
          is_root ? roots_.try_emplace(item.cache_namespace, nodes_.size()).first->second
                  : nodes_[parent].children.try_emplace(item.tokens, nodes_.size()).first->second;
      if (index == nodes_.size()) nodes_.push_back({parent, item.tokens});
      if (std::vector<const char*>& tiers = nodes_[index].tiers;
          tiers.empty() || tiers.back() != tier)
        tiers.push_back(tier);
      nodes_[index].is_salted =
          is_root ? item.cache_namespace != unsalted_ : nodes_[parent].is_salted;
      nodes_[index].is_shown |= !nodes_[index].is_salted && shown_.contains(item.owner);
      indices.push_back(index);
    }
    is_cut_ |= list.is_cut;
  }

  // Each span comes before those that follow it, the largest first, with its depth.
  Json spans() {
    for (Node& node : std::views::reverse(nodes_)) {
      node.total += node.tokens.size();
      if (node.parent == PageList::kNoParent) continue;
      nodes_[node.parent].total += node.total;
      // The prompt that a page is shown for has the pages before it too.
      nodes_[node.parent].is_shown |= node.is_shown;
    }
    for (const auto& [cache_namespace, root] : roots_) add_children(root, 0);
    size_t tokens = 0;
    for (const auto& [cache_namespace, root] : roots_) tokens += nodes_[root].total;
    return {{"spans", std::move(spans_)},
            {"truncated", is_cut_},
            {"tokens", tokens},
            {"bytes", (nodes_.size() - roots_.size()) * page_bytes_}};
  }

 private:
  struct Node {
    size_t parent;
    Tokens tokens;
    std::vector<const char*> tiers;
    bool is_salted = false;
    bool is_shown = false;
    size_t total = 0;
    std::map<Tokens, size_t> children;
  };

  void add_children(size_t parent, size_t depth) {
    std::vector<std::pair<size_t, size_t>> children;  // With where each parts from its neighbours.
    const Tokens* before = nullptr;
    for (const auto& [tokens, child] : nodes_[parent].children) {
      const size_t shared = before != nullptr ? common_prefix(*before, tokens) : 0;
      if (before != nullptr) children.back().second = std::max(children.back().second, shared);
      children.emplace_back(child, shared);
      before = &tokens;
    }
    std::ranges::stable_sort(children, std::greater(),
                             [&](const auto& child) { return nodes_[child.first].total; });
    for (const auto& [child, shared] : children) {
      is_cut_ |= spans_.size() == kMostSpans;
      if (spans_.size() < kMostSpans) add_span(child, shared, depth);
    }
  }

  void add_span(size_t first, size_t shared, size_t depth) {
    constexpr size_t kEnoughText = 400;
    constexpr size_t kLead = 3;  // Tokens before the fork, to show where it is.
    const Node& start = nodes_[first];
    size_t last = first;
    size_t tokens = 0;
    size_t pages = 0;
    std::string text;
    while (true) {
      const Node& node = nodes_[last];
      tokens += node.tokens.size();
      ++pages;
      for (size_t at = last == first ? shared - std::min(shared, kLead) : 0;
           at < node.tokens.size() && text.size() < kEnoughText; ++at)
        text += tokenizer_.piece(node.tokens[at]);
      if (node.children.size() != 1) break;
      const size_t next = node.children.begin()->second;
      if (nodes_[next].tiers != start.tiers || nodes_[next].is_shown != start.is_shown) break;
      last = next;
    }
    // Roots that open alike are told apart by where they part, after their common start.
    std::string opening;
    if (depth == 0 && shared > kLead) {
      constexpr size_t kOpeningBytes = 32;
      for (const Token token : TokenSpan(start.tokens).first(shared - kLead))
        opening += tokenizer_.piece(token);
      if (opening.size() <= kOpeningBytes) text.insert(0, std::exchange(opening, ""));
      if (!opening.empty()) opening = insight::excerpt_at(opening, 0) + " ... ";
    }
    spans_.push_back({{"depth", depth},
                      {"tokens", tokens},
                      {"bytes", pages * page_bytes_},
                      {"tokens_below", start.total - tokens},
                      {"tiers", start.tiers},
                      {"text_withheld", !start.is_shown},
                      {"text", start.is_shown ? opening + insight::excerpt_at(text, 0) : ""}});
    add_children(last, depth + 1);
  }

  const Tokenizer& tokenizer_;
  size_t page_bytes_;
  std::string unsalted_;
  std::unordered_set<Owner> shown_;
  std::map<std::string, size_t> roots_;
  std::vector<Node> nodes_;  // A parent comes before its children.
  Json spans_ = Json::array();
  bool is_cut_ = false;
};

}  // namespace

Json cache_tree(ServedModel& served, const std::string& tenant) {
  std::unordered_set<Owner> shown = served.services.store.live_owners(tenant);
  shown.insert(Owner::kListed);
  MergedTree tree(served.model.tokenizer, served.runtime.geometry().page.bytes,
                  cache_namespace_of(tenant, ""), std::move(shown));
  tree.add(served.runtime.list_pool(namespace_suffix(tenant), kMostPages),
           served.runtime.pool_name());
  for (const Tier* tier : served.runtime.tiers())
    tree.add(tier->list(namespace_suffix(tenant), kMostPages), tier->name());
  return tree.spans();
}

}  // namespace reprise
