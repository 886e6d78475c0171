#pragma once

#include <cstddef>
#include <span>

namespace reprise {

/// Makes a slice one pass of a blend, whose pages already hold state from other positions. The
/// outputs are indexed by position.
struct BlendPass {
  /// Each token's position, ascending. The pages keep what they hold for the positions between.
  std::span<const size_t> positions;
  /// If not empty, only the first layers are computed. This receives the squared distance of each
  /// token's values in the last of them from those that the pages held.
  std::span<float> deviations;
  /// If not empty, the attention that the tokens pay to these positions, which lie before them, is
  /// added here, over all heads and the later layers.
  std::span<float> attention_mass;
};

}  // namespace reprise
