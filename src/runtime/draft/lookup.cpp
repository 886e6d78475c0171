#include "runtime/draft/lookup.h"

#include <algorithm>
#include <array>

#include "base/prompt_image.h"

namespace reprise::draft {

size_t likeness(TokenSpan first, TokenSpan second) {
  constexpr size_t kWhole = 16;
  const size_t most = std::min({first.size(), second.size(), kMostLikeness});
  size_t sum = 0;
  for (size_t back = 1, weight = kWhole; back <= most && weight > 0; ++back) {
    if (first[first.size() - back] == second[second.size() - back]) {
      sum += weight;
    } else {
      weight /= 3;
    }
  }
  return sum / kWhole;
}

Proposal propose_copy(TokenSpan followed, size_t likeness, Source source, size_t most) {
  constexpr std::array<size_t, kGrades - 1> kGradeStarts{2, 3, 4, 6, 9, 16, 32};
  Proposal proposal;
  for (const Token token : followed.first(std::min(most, followed.size()))) {
    if (is_image_token(token)) break;
    const auto grade = std::ranges::upper_bound(kGradeStarts, likeness++) - kGradeStarts.begin();
    proposal.push_back({token, source, static_cast<size_t>(grade)});
  }
  return proposal;
}

// A scan reads four bytes of each token, and attention reads kilobytes, so there is no index.
Proposal Lookup::propose(TokenSpan text, TokenSpan tokens, size_t most) {
  if (text.empty()) return {};
  // The last place stays a candidate though the last token differs, as after a changed word.
  size_t place = shift_ ? static_cast<size_t>(std::ssize(tokens) + *shift_) : text.size();
  size_t best = place < text.size() ? likeness(text.first(place), tokens) : 0;
  for (size_t end = text.size() - 1; end > best && best < kMostLikeness; --end) {
    if (text[end - 1] != tokens.back()) continue;
    if (const size_t found = likeness(text.first(end), tokens); found > best) {
      best = found;
      place = end;
    }
  }
  if (best == 0) return {};
  shift_ = static_cast<ptrdiff_t>(place) - std::ssize(tokens);
  return propose_copy(text.subspan(place), best, source_, most);
}

}  // namespace reprise::draft
