// How quantised weights lie in a panel.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>

namespace reprise::native {

/// Columns that share a scale in quantised weights and activations.
constexpr size_t kBlockColumns = 32;
/// A lane holds four neighbouring columns of one row, which is what a dot product takes at once.
constexpr size_t kBlockQuads = kBlockColumns / 4;

/// A weight is its unsigned level times a scale, plus a minimum. Packing loses nothing.
///
/// A panel goes group by group. Every item below stands once for each row, side by side.
///
/// - A group starts with an F16 scale, and an F16 minimum if it has one.
/// - If it has several blocks, each starts with two signed bytes. They multiply the scale and the
///   minimum, or else the scales of the block's two parts.
/// - A block has `bits` planes of four bytes. With eight bits, a plane is a quad. Otherwise the
///   first four have the low nibbles of quads `i` and `i + 4`, and the rest have the high bits of
///   the quads in turn, from the lowest bit up.
struct Packing {
  size_t bits = 0;
  /// Otherwise the middle level is zero.
  bool has_minimum = false;
  size_t group_blocks = 1;
  size_t block_parts = 1;

  // For one row.
  constexpr size_t header_bytes() const { return has_minimum ? 4 : 2; }
  constexpr size_t factor_bytes() const { return group_blocks > 1 ? 2 : 0; }
  constexpr size_t block_bytes() const { return factor_bytes() + (4 * bits); }
  constexpr size_t group_bytes() const { return header_bytes() + (group_blocks * block_bytes()); }
  constexpr size_t group_columns() const { return group_blocks * kBlockColumns; }
};

/// It has no bits if the type is not quantised, or has no kernels.
constexpr Packing packing_of(ggml_type type) {
  // clang-format off
  switch (type) {
    case GGML_TYPE_Q4_0: return {4};
    case GGML_TYPE_Q4_1: return {4, true};
    case GGML_TYPE_Q4_K: return {4, true, 8};
    case GGML_TYPE_Q5_0: return {5};
    case GGML_TYPE_Q5_1: return {5, true};
    case GGML_TYPE_Q5_K: return {5, true, 8};
    case GGML_TYPE_Q6_K: return {6, false, 8, 2};
    case GGML_TYPE_Q8_0: return {8};
    default: return {};
  }
  // clang-format on
}

/// Writes a row of `type`, as a GGUF file has it, to its `lane` of a panel with so many `rows`.
/// Q8_0 levels stay signed, but for `q8_flip`, which is XORed into each.
void pack_row(ggml_type type, const std::byte* row, size_t columns, std::byte* panel, size_t lane,
              size_t rows, uint8_t q8_flip);

}  // namespace reprise::native
