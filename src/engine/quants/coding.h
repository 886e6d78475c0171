// What the quantised weight types of a GGUF file mean, for any back end that repacks them.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>

namespace reprise::quants {

/// Columns that share a scale.
constexpr size_t kBlockColumns = 32;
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

/// A weight is the value of its level times a scale, plus a minimum. A group of blocks has one
/// scale and minimum. If it has several blocks, each has signed bytes that multiply those two, or
/// else the scale of each of the block's parts.
struct Coding {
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

  /// Of a group's scale and minimum.
  constexpr size_t header_bytes() const {
    return (scale == ScaleFormat::kExponent ? 1 : 2) + (has_minimum ? 2 : 0);
  }
  constexpr size_t group_columns() const { return group_blocks * kBlockColumns; }
};

/// It has no bits if the type is not quantised, or has no kernels.
constexpr Coding coding_of(ggml_type type) {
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

/// Where a group's scale is in a GGUF file. Its minimum follows, which the K types subtract.
inline size_t scale_offset(ggml_type type) {
  return type == GGML_TYPE_Q3_K || type == GGML_TYPE_Q6_K ? ggml_type_size(type) - 2 : 0;
}

}  // namespace reprise::quants
