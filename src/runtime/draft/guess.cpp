#include "runtime/draft/guess.h"

#include <algorithm>
#include <cmath>

namespace reprise::draft {

std::optional<Guess> guess_of(const Draw& draw) {
  if (!draw.result) return std::nullopt;
  const auto [token, logprob] = draw.result->chosen;
  const auto grade = static_cast<size_t>(std::exp(logprob) * kGrades);
  return Guess{token, Source::kModel, std::min(grade, kGrades - 1)};
}

Acceptance::Acceptance() {
  constexpr std::array<double, kGrades> kPriors{0.1, 0.2, 0.3, 0.42, 0.55, 0.7, 0.85, 0.95};
  for (size_t i = 0; i < rates_.size(); ++i) rates_[i] = HitRate(kPriors[i % kGrades]);
}

std::vector<double> Acceptance::chances(const Proposal& proposal) const {
  std::vector<double> chances;
  for (double chance = 1; const Guess& guess : proposal) chances.push_back(chance *= rate(guess));
  return chances;
}

void Acceptance::learn(const Proposal& proposal, TokenSpan drawn) {
  for (size_t i = 0; i < std::min(proposal.size(), drawn.size()); ++i) {
    const bool is_hit = proposal[i].token == drawn[i];
    rates_[index_of(proposal[i])].add(is_hit);
    if (!is_hit) return;
  }
}

}  // namespace reprise::draft
