// How one head's keys and values lie in a page.
//
// The keys come first, dimension by dimension, so that a vector's lanes are positions. The values
// follow, position by position, so that its lanes are dimensions. Each part ends with its scales.
//
// An item of F16 is one number, and has no scale. An item of I16 or Q8_0 is two integers of 16 or
// 8 bits: of two dimensions in keys, and of two positions in values. Each position has one F32
// scale. So Q8_0 is not in ggml's blocks: in their place, its keys are rotated by `hadamard`.
//
// Latent attention stores only the keys, and transposes a segment's whenever it needs its values.
#pragma once

#include "engine/layers/kv_layout.h"

namespace reprise::native {

using layers::kPageTokens;
using layers::KvGroup;
using layers::KvLayout;
using layers::part_bytes;
using layers::scales_offset;

}  // namespace reprise::native
