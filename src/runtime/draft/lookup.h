// Prompt lookup: drafting what followed where a reply's ending has occurred before.
#pragma once

#include <cstddef>

#include "runtime/draft/guess.h"

namespace reprise::draft {

/// No `likeness` is greater.
constexpr size_t kMostLikeness = 48;

/// How many of their last tokens two texts have in common. An edit copies text with a word changed
/// here and there, so tokens before a difference still count, but for less.
size_t likeness(TokenSpan first, TokenSpan second);

/// Proposes up to `most` of the tokens that `followed` a text of that `likeness`.
Proposal propose_copy(TokenSpan followed, size_t likeness, Source source, size_t most);

/// Looks one sequence's ending up in the sequence itself.
class ContextLookup {
 public:
  /// `tokens` are not empty, and only grow from call to call.
  Proposal propose(TokenSpan tokens, size_t most);

 private:
  size_t distance_ = 0;  // How far back the last proposal was copied from.
};

}  // namespace reprise::draft
