#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

namespace reprise {

enum class Finish : uint8_t { kStop, kLength };

struct PieceScore {
  std::string bytes;
  float logprob = 0;
};

struct TokenScores {
  PieceScore chosen;
  std::vector<PieceScore> top;
};

/// The next part of one reply. All of a reply's deltas appended are the whole reply.
struct Delta {
  size_t choice = 0;
  std::string text;
  std::vector<TokenScores> scores;
  std::optional<Finish> finish;

  bool empty() const { return text.empty() && scores.empty() && !finish; }

  void append(Delta next) {
    choice = next.choice;
    text += next.text;
    scores.insert(scores.end(), std::move_iterator(next.scores.begin()),
                  std::move_iterator(next.scores.end()));
    finish = next.finish;
  }
};

/// A prompt counts once, however many choices it has.
struct Usage {
  size_t prompt_tokens = 0;
  /// Those of the prompt tokens that came from the cache.
  size_t cached_tokens = 0;
  size_t completion_tokens = 0;
};

}  // namespace reprise
