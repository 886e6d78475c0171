// How quantised weights lie in a panel.
#pragma once

#include <ggml.h>

#include <bit>
#include <cstddef>
#include <cstdint>

namespace reprise::native {

/// Columns that share a scale in quantised weights and activations.
constexpr size_t kBlockColumns = 32;
/// A lane holds four neighbouring columns of one row, which is what a dot product takes at once.
constexpr size_t kBlockQuads = kBlockColumns / 4;

/// Four levels, one in each byte, so that a shift or a mask works on all of them.
using Quad = uint32_t;

enum class ScaleFormat : uint8_t {
  kF16,
  /// Half of an F16 number, which an F16 cannot always hold.
  kF16Halved,
  /// Two to the power of a signed byte.
  kExponent,
};

/// A weight is the value of its level times a scale, plus a minimum. Packing loses nothing.
///
/// A panel goes group by group. Every item below stands once for each row, side by side.
///
/// - A group starts with a scale, and an F16 minimum if it has one.
/// - If it has several blocks, each starts with signed bytes. They multiply the scale and the
///   minimum, or else the scale of each of the block's parts.
/// - With codes of nine bits, a byte follows that has the ninth bit of each quad's code.
/// - Then a block has planes of four bytes. The first `n`, which is `low_planes()`, have the low
///   bits of the levels: plane `i` has those of quads `i`, `i + n` and so on. With a codebook they
///   have a code for each quad instead. The other planes have the high bits of the quads in turn.
///
/// Bytes fill from the lowest bit up.
struct Packing {
  /// The width of a level.
  size_t bits = 0;
  /// Without a minimum or a table of values, the middle level is zero.
  bool has_minimum = false;
  size_t group_blocks = 1;
  size_t block_parts = 1;
  /// If not zero, levels index `LevelTables::values`, which are signed numbers of so many bits.
  size_t value_bits = 0;
  /// If not zero, a code of so many bits indexes `LevelTables::codebook` for each quad.
  size_t code_bits = 0;
  ScaleFormat scale = ScaleFormat::kF16;

  constexpr size_t low_bits() const { return code_bits > 0 ? 3 : std::bit_floor(bits); }
  constexpr size_t low_planes() const { return code_bits > 0 ? 2 : low_bits(); }
  constexpr size_t planes() const { return low_planes() + bits - low_bits(); }

  // For one row.
  constexpr size_t header_bytes() const {
    return (scale == ScaleFormat::kExponent ? 1 : 2) + (has_minimum ? 2 : 0);
  }
  constexpr size_t factor_bytes() const {
    return group_blocks > 1 ? block_parts + (has_minimum ? 1 : 0) : 0;
  }
  constexpr size_t ninth_bytes() const { return code_bits == 9 ? 1 : 0; }
  constexpr size_t block_bytes() const { return factor_bytes() + ninth_bytes() + (4 * planes()); }
  constexpr size_t group_bytes() const { return header_bytes() + (group_blocks * block_bytes()); }
  constexpr size_t group_columns() const { return group_blocks * kBlockColumns; }
};

/// It has no bits if the type is not quantised, or has no kernels.
constexpr Packing packing_of(ggml_type type) {
  // clang-format off
  switch (type) {
    case GGML_TYPE_Q3_K: return {3, false, 8, 2};
    case GGML_TYPE_Q4_0: return {4};
    case GGML_TYPE_Q4_1: return {4, true};
    case GGML_TYPE_Q4_K: return {4, true, 8};
    case GGML_TYPE_Q5_0: return {5};
    case GGML_TYPE_Q5_1: return {5, true};
    case GGML_TYPE_Q5_K: return {5, true, 8};
    case GGML_TYPE_Q6_K: return {6, false, 8, 2};
    case GGML_TYPE_Q8_0: return {8};
    case GGML_TYPE_IQ3_XXS:
      return {.bits = 4, .group_blocks = 8, .value_bits = 6, .code_bits = 8,
              .scale = ScaleFormat::kF16Halved};
    case GGML_TYPE_IQ3_S: return {.bits = 4, .group_blocks = 8, .value_bits = 5, .code_bits = 9};
    case GGML_TYPE_IQ4_NL: return {.bits = 4, .value_bits = 8};
    case GGML_TYPE_IQ4_XS: return {.bits = 4, .group_blocks = 8, .value_bits = 8};
    case GGML_TYPE_MXFP4: return {.bits = 4, .value_bits = 5, .scale = ScaleFormat::kExponent};
    default: return {};
  }
  // clang-format on
}

/// In a GGUF file, the exponent of an MXFP4 block whose scale is one.
constexpr uint8_t kMxfp4Bias = 128;
/// In a GGUF file, an IQ3 group starts with its scale and 64 codes.
constexpr size_t kIq3AfterCodes = 66;

/// Writes a row of `type`, as a GGUF file has it, to its `lane` of a panel with so many `rows`.
/// Q8_0 levels stay signed, but for `q8_flip`, which is XORed into each.
void pack_row(ggml_type type, const std::byte* row, size_t columns, std::byte* panel, size_t lane,
              size_t rows, uint8_t q8_flip);

}  // namespace reprise::native
