// How quantised weights lie in a panel.
#pragma once

#include <ggml.h>

#include <bit>
#include <cstddef>
#include <cstdint>

#include "engine/quants/coding.h"

namespace reprise::native {

using quants::kBlockColumns;
using quants::kBlockQuads;
using quants::Quad;
using quants::ScaleFormat;

/// Packing loses nothing. A lane holds a quad of one row, which is what a dot product takes at
/// once.
///
/// A panel goes group by group. Every item below stands once for each row, side by side.
///
/// - A group starts with a scale, and an F16 minimum if it has one.
/// - If it has several blocks, each starts with its factors.
/// - With codes of nine bits, a byte follows that has the ninth bit of each quad's code.
/// - Then a block has planes of four bytes. The first `n`, which is `low_planes()`, have the low
///   bits of the levels: plane `i` has those of quads `i`, `i + n` and so on. With a codebook they
///   have a code for each quad instead. The other planes have the high bits of the quads in turn.
///
/// Bytes fill from the lowest bit up.
struct Packing : quants::Coding {
  constexpr size_t low_bits() const { return code_bits > 0 ? 3 : std::bit_floor(bits); }
  constexpr size_t low_planes() const { return code_bits > 0 ? 2 : low_bits(); }
  constexpr size_t planes() const { return low_planes() + bits - low_bits(); }

  // For one row.
  constexpr size_t factor_bytes() const {
    return group_blocks > 1 ? block_parts + (has_minimum ? 1 : 0) : 0;
  }
  constexpr size_t ninth_bytes() const { return code_bits == 9 ? 1 : 0; }
  constexpr size_t block_bytes() const { return factor_bytes() + ninth_bytes() + (4 * planes()); }
  constexpr size_t group_bytes() const { return header_bytes() + (group_blocks * block_bytes()); }
};

constexpr Packing packing_of(ggml_type type) {
  return {quants::coding_of(type)};
}

/// Writes a row of `type`, as a GGUF file has it, to its `lane` of a panel with so many `rows`.
/// Q8_0 levels stay signed, but for `q8_flip`, which is XORed into each.
void pack_row(ggml_type type, const std::byte* row, size_t columns, std::byte* panel, size_t lane,
              size_t rows, uint8_t q8_flip);

}  // namespace reprise::native
