// The two small models that read questions. Safe to use from any thread.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "engine/text_encoder.h"
#include "semantic_cache/embedding.h"

namespace reprise::semantic {

class Embedder {
 public:
  /// Sentence models are trained on no longer texts.
  static constexpr size_t kMaxTokens = 256;

  Embedder(const std::string& name, const std::filesystem::path& cache_folder);

  /// Embeddings can be compared where this is the same.
  const std::string& digest() const { return digest_; }
  /// None if the text is too long to be read whole.
  std::optional<Embedding> embed(std::string_view text);

 private:
  TextEncoder model_;
  std::string digest_;
};

/// A model of natural language inference.
class Verifier {
 public:
  Verifier(const std::string& name, const std::filesystem::path& cache_folder);

  /// The probability that `claim` follows from `premise`. 0 if they are too long for the model.
  float entailment(std::string_view premise, std::string_view claim);

 private:
  TextEncoder model_;
  size_t label_ = 0;
};

}  // namespace reprise::semantic
