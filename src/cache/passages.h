#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "cache/page_node.h"

namespace reprise {

/// A run of a prompt's tokens whose state is cached after other text.
struct Passage {
  /// Where the passage starts in the prompt.
  size_t position = 0;
  size_t length = 0;
  /// Where it starts in the sequence that it was computed for.
  size_t origin = 0;
  /// That sequence's page with its last token.
  PageNode* last = nullptr;
};

/// Finds pages by their own tokens, whatever came before them. It knows each full page by its two
/// halves, and a match grows from there along the tree, to the token.
class Passages {
 public:
  explicit Passages(size_t page_tokens)
      : page_tokens_(page_tokens), seed_(ceil_div(page_tokens, 2)) {}

  void add(PageNode* full_page);
  void remove(const PageNode* page);

  /// The passages within `prefix` from `first` on, in order. They are from its namespace, or any
  /// other whose name is the same up to a `#`. Of equal pages it takes the oldest, which is least
  /// likely a copy.
  std::vector<Passage> find(Prefix prefix, size_t first) const;

 private:
  // The hash of half a page, its family of namespaces, and its place in the order of arrival.
  using Key = std::tuple<uint64_t, std::string_view, uint64_t>;

  Key key_of(const PageNode* page, size_t offset) const;
  Passage grow(PageNode* page, size_t offset, TokenSpan tokens, size_t at, size_t first) const;

  size_t page_tokens_;
  size_t seed_;
  uint64_t arrivals_ = 0;
  std::map<Key, std::pair<PageNode*, size_t>> halves_;
};

}  // namespace reprise
