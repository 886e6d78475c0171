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

#include "engine/layers/kv_layout.h"

namespace reprise::native {

using layers::kPageTokens;
using layers::KvGroup;
using layers::KvLayout;
using layers::part_bytes;
using layers::scales_offset;

}  // namespace reprise::native
