#pragma once

#include <cstddef>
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
  void adjust(std::span<float> logits) const;
  Token draw(std::span<const float> logits);

  Sampling settings_;
  std::shared_ptr<Constraint> constraint_;
  std::mt19937_64 random_;
  /// How often each token has been generated. The prompt's tokens are here with a count of 0.
  std::unordered_map<Token, size_t> seen_;
};

}  // namespace reprise
