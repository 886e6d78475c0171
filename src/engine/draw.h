// Choosing a token from a row of logits, which is done where the logits are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/sampling.h"

namespace reprise {

/// A token whose logit is so many temperatures under the best is left out. Most of a vocabulary
/// usually is.
constexpr float kNegligibleLogit = 20;

/// A token that has occurred. Its logit gets the repetition penalty, and then loses `subtracted`.
struct Penalty {
  Token token = 0;
  float subtracted = 0;
};

/// All that decides one token beside its logits. The order is bias, penalties, bans and mask,
/// temperature, top-k, top-p, min-p.
struct Draw {
  size_t row = 0;
  const Sampling* settings = nullptr;
  /// The random number depends on the seed and on this alone, so a draw needs no generator's state.
  uint64_t counter = 0;
  std::span<const Penalty> penalties;
  TokenSpan banned;
  /// If not empty, a bit for each token, from the lowest up, which is set if it may be drawn.
  std::span<const uint32_t> mask;
  /// A token that is chosen unless it is banned or masked.
  std::optional<Token> forced;

  /// Nothing if the logits are not numbers.
  std::optional<Sample> result;

  /// The draw's random number, as a fraction of 2^64.
  uint64_t random_bits() const;
  /// Sets `result` from logits in main memory, which it overwrites.
  void run(std::span<float> logits);
};

}  // namespace reprise
