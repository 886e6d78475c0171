#pragma once

#include <filesystem>
#include <vector>

#include "base/tokens.h"

namespace reprise::testing {

/// The logits of every token as libllama computes them, with neither our engine nor our cache in
/// between.
std::vector<float> libllama_logits(const std::filesystem::path& model, const Tokens& tokens);

}  // namespace reprise::testing
