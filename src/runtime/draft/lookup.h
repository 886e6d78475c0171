// Prompt lookup: drafting what followed where a reply's ending has occurred before.
#pragma once

#include <cstddef>
#include <optional>

#include "runtime/draft/guess.h"

namespace reprise::draft {

/// No `likeness` is greater.
constexpr size_t kMostLikeness = 48;

/// How many of their last tokens two texts have in common. An edit copies text with a word changed
/// here and there, so tokens before a difference still count, but for less.
size_t likeness(TokenSpan first, TokenSpan second);

/// Proposes up to `most` of the tokens that `followed` a text of that `likeness`.
Proposal propose_copy(TokenSpan followed, size_t likeness, Source source, size_t most);

/// Looks one sequence's ending up in a text, which may be the sequence itself.
class Lookup {
 public:
  explicit Lookup(Source source) : source_(source) {}

  /// `tokens` are not empty. They and `text` only grow from call to call.
  Proposal propose(TokenSpan text, TokenSpan tokens, size_t most);

 private:
  Source source_;
  // Where in the text the last proposal began, less the sequence's length at that time.
  std::optional<ptrdiff_t> shift_;
};

}  // namespace reprise::draft
