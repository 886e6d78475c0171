#include "engine/native/packing.h"

#include <array>
#include <cstring>

#include "engine/quants/blocks.h"

namespace reprise::native {
namespace {

using quants::BlockLevels;
using quants::item_at;
using quants::kEachByte;

// Writes one row's items, and passes over those of the others.
struct LaneWriter {
  template <class Item>
  void put(Item item) {
    std::memcpy(at + (lane * sizeof item), &item, sizeof item);
    at += rows * sizeof item;
  }

  void put_block(const Packing& packing, const BlockLevels& levels) {
    for (size_t i = 0; i < packing.factor_bytes(); ++i) put(levels.factors[i]);
    if (packing.ninth_bytes() > 0) put(levels.ninths);
    std::array<Quad, kBlockQuads> planes{levels.codes[0], levels.codes[1]};
    const size_t low = packing.low_bits();
    const size_t high = packing.bits - low;
    const Quad low_mask = ((1U << low) - 1) * kEachByte;
    // The count of low planes is a power of two, so masks can stand in for slow divisions.
    const size_t last = packing.low_planes() - 1;
    for (size_t quad = 0; quad < kBlockQuads; ++quad) {
      const size_t bit = quad * high;
      planes[quad & last] |= (levels.quads[quad] & low_mask) << (quad & ~last);
      planes[last + 1 + (bit / 8)] |= (levels.quads[quad] & ~low_mask) >> low << (bit % 8);
    }
    for (size_t plane = 0; plane < packing.planes(); ++plane) put(planes[plane]);
  }

  template <class Item>
  void copy(const std::byte* from, size_t count, Item flip = 0) {
    for (size_t i = 0; i < count; ++i) put<Item>(item_at<Item>(from + (i * sizeof flip)) ^ flip);
  }

  std::byte* at;
  size_t lane;
  size_t rows;
};

}  // namespace

void pack_row(ggml_type type, const std::byte* row, size_t columns, std::byte* panel, size_t lane,
              size_t rows, uint8_t q8_flip) {
  constexpr uint16_t kSign = 0x8000;
  LaneWriter writer{panel, lane, rows};
  if (type == GGML_TYPE_F32) return writer.copy<uint32_t>(row, columns);
  if (!ggml_is_quantized(type)) return writer.copy<uint16_t>(row, columns);

  const Packing packing = packing_of(type);
  const bool is_k = packing.group_blocks > 1;
  const size_t size = ggml_type_size(type);
  const size_t scale_at = quants::scale_offset(type);
  for (size_t groups = columns / packing.group_columns(); groups > 0; --groups, row += size) {
    if (packing.scale == ScaleFormat::kExponent) {
      writer.copy<uint8_t>(row, 1, quants::kMxfp4Bias);
    } else {
      writer.copy<uint16_t>(row + scale_at, 1);
    }
    // The K types subtract their minimum.
    if (packing.has_minimum) writer.copy<uint16_t>(row + 2, 1, is_k ? kSign : 0);
    for (size_t block = 0; block < packing.group_blocks; ++block) {
      if (type == GGML_TYPE_Q8_0) {
        writer.copy<Quad>(row + 2, kBlockQuads, q8_flip * kEachByte);
      } else {
        writer.put_block(packing, read_block(type, packing, row, block));
      }
    }
  }
}

}  // namespace reprise::native
