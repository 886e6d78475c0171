#pragma once

#include <cstddef>
#include <random>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/sampling.h"

namespace reprise {

/// Draws one reply's tokens. The same settings, prompt and logits give the same tokens.
///
/// The order is bias, penalties, temperature, top-k, top-p, min-p.
class Sampler {
 public:
  Sampler(Sampling settings, TokenSpan prompt);

  /// Overwrites `logits`. Throws Error if they are not numbers.
  Sample next(std::span<float> logits);

 private:
  void adjust(std::span<float> logits) const;
  Token draw(std::span<const float> logits);

  Sampling settings_;
  std::mt19937_64 random_;
  /// How often each token has been generated. The prompt's tokens are here with a count of 0.
  std::unordered_map<Token, size_t> seen_;
};

}  // namespace reprise
