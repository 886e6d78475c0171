#pragma once

#include <filesystem>
#include <vector>

#include "base/tokens.h"

namespace reprise::testing {

/// The logits of every token as libllama computes them, with none of our code in between.
std::vector<float> libllama_logits(const std::filesystem::path& model, Tokens tokens);

}  // namespace reprise::testing
