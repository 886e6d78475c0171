// Draft tokens as their sources propose them, and how often such proposals come true.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/draw.h"

namespace reprise::draft {

enum class Source : uint8_t { kContext, kDraftText, kHistory, kGrammar, kModel };
constexpr size_t kSources = 5;
constexpr size_t kGrades = 8;

struct Guess {
  Token token = 0;
  Source source = Source::kContext;
  /// How sure its source is, from 0 up to `kGrades`.
  size_t grade = 0;
};
/// Guesses of a reply's next tokens, in order.
using Proposal = std::vector<Guess>;

/// What a model has drawn, graded by its probability. Nothing where its logits were not numbers.
std::optional<Guess> guess_of(const Draw& draw);

/// The share of some trials that have lately succeeded.
class HitRate {
 public:
  HitRate() = default;
  explicit HitRate(double prior) : hits_(prior * trials_) {}

  double value() const { return hits_ / trials_; }
  void add(bool is_hit) {
    constexpr double kFading = 0.98;
    hits_ = (kFading * hits_) + (is_hit ? 1 : 0);
    trials_ = (kFading * trials_) + 1;
  }

 private:
  double trials_ = 5;
  double hits_ = 0;
};

/// One reply's acceptance rates, for each source and grade. A guess counts whether or not it was
/// verified, so a source that is not trusted can still prove itself, and for nothing.
class Acceptance {
 public:
  Acceptance();

  /// The chance that a guess is right if those before it are.
  double rate(const Guess& guess) const { return rates_[index_of(guess)].value(); }
  /// For each guess, the chance that it and all before it are right.
  std::vector<double> chances(const Proposal& proposal) const;
  /// `drawn` are the tokens that have come where `proposal` starts.
  void learn(const Proposal& proposal, TokenSpan drawn);

 private:
  static size_t index_of(const Guess& guess) {
    return (static_cast<size_t>(guess.source) * kGrades) + guess.grade;
  }

  std::array<HitRate, kSources * kGrades> rates_;
};

}  // namespace reprise::draft
