#pragma once

#include <cstddef>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/tokens.h"

namespace reprise::bench {

/// Makes prompts and replies of random words from a model's vocabulary, a token each. They differ
/// in every run, so that no server has them cached, and they spread over a model's experts.
class RandomWords {
 public:
  /// Reads a GGUF file. Throws Error.
  explicit RandomWords(const std::filesystem::path& model);

  Tokens tokens(size_t count);
  std::string text(size_t count);

  /// The fields of a request for a reply of so many words. It has whole characters, no tool call
  /// and no early end, whatever the server's rounding.
  Json reply_of(size_t count) const;

 private:
  struct Word {
    Token token;
    std::string text;
  };

  const Word& pick() { return words_[random_() % words_.size()]; }

  std::vector<Word> words_;
  Json bias_ = Json::object();
  std::mt19937_64 random_{std::random_device()()};
};

}  // namespace reprise::bench
