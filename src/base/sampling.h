// What a request asks of the sampler, and what the sampler answers.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "base/tokens.h"

namespace reprise {

struct Sampling {
  float temperature = 1;  ///< 0 takes the likeliest token.
  size_t top_k = 0;       ///< 0 is no limit.
  float top_p = 1;
  float min_p = 0;
  float frequency_penalty = 0;   ///< Counts generated tokens.
  float presence_penalty = 0;    ///< Counts generated tokens.
  float repetition_penalty = 1;  ///< Counts the prompt's tokens too.
  /// If set, the penalties count only so many of the last tokens.
  std::optional<size_t> penalty_window;
  std::vector<std::pair<Token, float>> logit_bias;
  /// None of `end_tokens` is drawn before the reply has so many tokens.
  size_t min_tokens = 0;
  Tokens end_tokens;
  /// If set, it is asked before each draw, and the token that it gives is taken unless the
  /// constraint forbids that.
  std::function<std::optional<Token>()> forced_token;
  uint64_t seed = 0;
  /// If set, each token comes with its log-probability and this many of the likeliest tokens.
  std::optional<size_t> top_logprobs;
};

/// Log-probabilities are the model's own, before bias, penalties and temperature.
struct ScoredToken {
  Token token = 0;
  float logprob = 0;
};

struct Sample {
  ScoredToken chosen;
  std::vector<ScoredToken> top;
};

}  // namespace reprise
