#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <random>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/sampling.h"
#include "runtime/constraint.h"

namespace reprise {

/// Draws one reply's tokens. The same settings, prompt and logits give the same tokens.
///
/// The order is bias, penalties, constraint, temperature, top-k, top-p, min-p.
class Sampler {
 public:
  Sampler(Sampling settings, TokenSpan prompt, std::shared_ptr<Constraint> constraint = nullptr);

  /// Overwrites `logits`. Throws Error if they are not numbers, or if the constraint fails.
  Sample next(std::span<float> logits);

 private:
  struct Uses {
    size_t in_prompt = 0;
    size_t generated = 0;
  };

  void count(Token token, size_t Uses::* where);
  void adjust(std::span<float> logits) const;
  Token draw(std::span<const float> logits);

  Sampling settings_;
  std::shared_ptr<Constraint> constraint_;
  std::mt19937_64 random_;
  size_t generated_ = 0;
  /// The tokens that the penalties count.
  std::unordered_map<Token, Uses> seen_;
  /// The same tokens in their order, if there is a penalty window.
  std::deque<Token> window_;
};

}  // namespace reprise
