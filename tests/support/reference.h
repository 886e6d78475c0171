#pragma once

#include <filesystem>
#include <vector>

#include "base/tokens.h"

namespace reprise::testing {

/// What stands in for some of a prompt's tokens.
struct Image {
  size_t first = 0;
  size_t tokens = 0;
  std::vector<float> embeddings;
  /// For all tokens of the prompt, or empty.
  std::vector<Coordinates> coordinates;
  bool is_causal = true;
};

/// The logits of every token as libllama computes them, with neither our engine nor our cache in
/// between.
std::vector<float> libllama_logits(const std::filesystem::path& model, const Tokens& tokens,
                                   const Image& image = {});

}  // namespace reprise::testing
