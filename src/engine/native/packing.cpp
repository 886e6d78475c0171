#include "engine/native/packing.h"

#include <array>
#include <cstring>

namespace reprise::native {
namespace {

// Four levels, one in each byte, so that a shift or a mask works on all of them.
using Quad = uint32_t;
constexpr Quad kEachByte = 0x01010101;

struct BlockLevels {
  std::array<Quad, kBlockQuads> quads{};
  std::array<uint8_t, 2> factors{};
};

template <class Item>
Item item_at(const std::byte* from) {
  Item item = 0;
  std::memcpy(&item, from, sizeof item);
  return item;
}

// The `count` bits from `shift` up, in each byte of a quad.
Quad bits_of(const std::byte* bytes, size_t quad, size_t shift, size_t count) {
  return (item_at<Quad>(bytes + (4 * quad)) >> shift) & (((1U << count) - 1) * kEachByte);
}

// Q4_0, Q4_1, Q5_0 and Q5_1. After the header may come a fifth bit for each column. Then a byte has
// a column of the first half, and above it one of the second.
BlockLevels read_plain(const Packing& packing, const std::byte* block) {
  const std::byte* high = block + packing.header_bytes();
  const std::byte* low = high + (4 * (packing.bits - 4));
  const uint32_t fifths = packing.bits == 5 ? item_at<uint32_t>(high) : 0;
  BlockLevels levels;
  for (size_t quad = 0; quad < kBlockQuads; ++quad) {
    const Quad spread = (((fifths >> (4 * quad)) & 15U) * 0x00204081U) & kEachByte;
    levels.quads[quad] = bits_of(low, quad % 4, quad / 4 * 4, 4) | (spread << 4U);
  }
  return levels;
}

// Q4_K and Q5_K. After the header, 12 bytes have all factors, of six bits each. Then 32 bytes may
// have the fifth bits of all blocks, and each further 32 have the nibbles of two.
BlockLevels read_k(const Packing& packing, const std::byte* group, size_t block) {
  const std::byte* factors = group + packing.header_bytes();
  const std::byte* high = factors + 12;
  const std::byte* low = high + (kBlockColumns * (packing.bits - 4 + (block / 2)));
  BlockLevels levels;
  for (size_t i = 0; i < 2; ++i) {
    const unsigned first = item_at<uint8_t>(factors + (4 * i) + (block % 4));
    const unsigned last = item_at<uint8_t>(factors + 8 + (block % 4));
    levels.factors[i] = static_cast<uint8_t>(
        block < 4 ? first & 63U : ((last >> (4 * i)) & 15U) | (first >> 6U << 4U));
  }
  for (size_t quad = 0; quad < kBlockQuads; ++quad) {
    levels.quads[quad] =
        bits_of(low, quad, block % 2 * 4, 4) | (bits_of(high, quad, block, packing.bits - 4) << 4U);
  }
  return levels;
}

// Q6_K has its nibbles, its high bits, its factors, and last its scale.
constexpr size_t kQ6High = 128;
constexpr size_t kQ6Factors = 192;
constexpr size_t kQ6Scale = 208;

BlockLevels read_q6(const std::byte* group, size_t block) {
  const std::byte* low = group + (kBlockColumns * ((block / 4 * 2) + (block % 2)));
  const std::byte* high = group + kQ6High + (kBlockColumns * (block / 4));
  BlockLevels levels;
  std::memcpy(levels.factors.data(), group + kQ6Factors + (2 * block), 2);
  for (size_t quad = 0; quad < kBlockQuads; ++quad) {
    levels.quads[quad] =
        bits_of(low, quad, block % 4 / 2 * 4, 4) | (bits_of(high, quad, block % 4 * 2, 2) << 4U);
  }
  return levels;
}

// Writes one row's items, and passes over those of the others.
struct LaneWriter {
  template <class Item>
  void put(Item item) {
    std::memcpy(at + (lane * sizeof item), &item, sizeof item);
    at += rows * sizeof item;
  }

  void put_block(const Packing& packing, const BlockLevels& levels) {
    for (size_t i = 0; i < packing.factor_bytes(); ++i) put(levels.factors[i]);
    std::array<Quad, kBlockQuads> planes{};
    for (size_t quad = 0; quad < kBlockQuads; ++quad) {
      const size_t bit = quad * (packing.bits - 4);
      planes[quad % 4] |= (levels.quads[quad] & (15 * kEachByte)) << (quad / 4 * 4);
      planes[4 + (bit / 8)] |= ((levels.quads[quad] >> 4U) & (3 * kEachByte)) << (bit % 8);
    }
    for (size_t plane = 0; plane < packing.bits; ++plane) put(planes[plane]);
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
  for (size_t groups = columns / packing.group_columns(); groups > 0; --groups, row += size) {
    writer.copy<uint16_t>(row + (type == GGML_TYPE_Q6_K ? kQ6Scale : 0), 1);
    // The K types subtract their minimum.
    if (packing.has_minimum) writer.copy<uint16_t>(row + 2, 1, is_k ? kSign : 0);
    for (size_t block = 0; block < packing.group_blocks; ++block) {
      if (type == GGML_TYPE_Q8_0) {
        writer.copy<Quad>(row + 2, kBlockQuads, q8_flip * kEachByte);
      } else if (type == GGML_TYPE_Q6_K) {
        writer.put_block(packing, read_q6(row, block));
      } else {
        writer.put_block(packing, is_k ? read_k(packing, row, block) : read_plain(packing, row));
      }
    }
  }
}

}  // namespace reprise::native
