// How one head's keys and values lie in a page.
//
// The keys come first, dimension by dimension, so that a vector's lanes are positions. The values
// follow, position by position, so that its lanes are dimensions. Each part ends with its scales.
//
// | Type | An item | Scales |
// |---|---|---|
// | F16 | A number | None |
// | Q8_0 | A byte | An F16 for each 32 dimensions, block by block and then by position |
// | I16 | Two 16-bit integers: of two dimensions in keys, of two positions in values | An F32 for
// each position |
#pragma once

#include <ggml.h>

#include <cstddef>

#include "engine/native/packing.h"

namespace reprise::native {

constexpr size_t kPageTokens = 64;

/// Where the scales of a head's keys start, and likewise those of its values.
constexpr size_t scales_offset(ggml_type type, size_t head_size) {
  return kPageTokens * head_size * (type == GGML_TYPE_Q8_0 ? 1 : 2);
}

/// The size of a head's keys with their scales, and likewise of its values.
constexpr size_t part_bytes(ggml_type type, size_t head_size) {
  if (type == GGML_TYPE_F16) return scales_offset(type, head_size);
  return scales_offset(type, head_size) +
         (kPageTokens * (type == GGML_TYPE_I16 ? 4 : 2 * head_size / kBlockColumns));
}

}  // namespace reprise::native
