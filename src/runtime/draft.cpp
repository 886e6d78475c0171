#include "runtime/draft.h"

#include <algorithm>

namespace reprise {

// A scan reads four bytes of each token, and attention reads kilobytes, so there is no index.
TokenSpan draft_after(TokenSpan tokens, size_t most) {
  // Shorter matches are common in any prose, and each rejected token costs a row of the step.
  constexpr size_t kLeastMatch = 4;
  constexpr size_t kEnoughMatch = 32;
  size_t best_match = 0;
  size_t best_end = 0;
  for (size_t end = tokens.size() - 1; end > best_match && best_match < kEnoughMatch; --end) {
    size_t match = 0;
    while (match < std::min(end, kEnoughMatch) &&
           tokens[end - 1 - match] == tokens[tokens.size() - 1 - match])
      ++match;
    if (match <= best_match) continue;
    best_match = match;
    best_end = end;
  }
  if (best_match < kLeastMatch) return {};
  return tokens.subspan(best_end, std::min({most, best_match / 3, tokens.size() - best_end}));
}

}  // namespace reprise
