// The tables of the weight types whose levels are not evenly spaced.
#pragma once

#include <ggml.h>

#include <array>
#include <cstdint>

#include "engine/quants/coding.h"

namespace reprise::quants {

struct LevelTables {
  /// The number that each level stands for. With a codebook, these are eight magnitudes and then
  /// their negatives.
  std::array<int8_t, 16> values{};
  /// The codebook gives the low three bits of a quad's levels. Here the low nibbles of entry `i`
  /// have those of code `i`, and the high nibbles those of code `i + 256`.
  alignas(64) std::array<Quad, 256> codebook{};
  /// The same for byte permutes: row `i` has column `i` of each code, and above it column `i + 2`.
  alignas(64) std::array<std::array<uint8_t, 512>, 2> codebook_bytes{};
};

/// Learns the tables from ggml's decoder on first use. The coding of `type` must have
/// `value_bits`.
const LevelTables& level_tables_of(ggml_type type);

}  // namespace reprise::quants
