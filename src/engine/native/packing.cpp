#include "engine/native/packing.h"

#include <array>
#include <bit>
#include <cstring>

namespace reprise::native {
namespace {

constexpr Quad kEachByte = 0x01010101;

struct BlockLevels {
  std::array<Quad, kBlockQuads> quads{};
  std::array<uint8_t, 2> factors{};
  // With a codebook, `quads` has only the signs.
  std::array<Quad, 2> codes{};
  uint8_t ninths = 0;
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

// The `count` bits of item `index`, where such items fill bytes from the lowest bit up.
unsigned field_of(const std::byte* bytes, size_t index, size_t count) {
  return (item_at<uint8_t>(bytes + (index * count / 8)) >> (index * count % 8)) &
         ((1U << count) - 1);
}

// Gives each byte of a quad one bit of `four`, at its bit `to`.
Quad spread_bits(uint32_t four, size_t to) {
  return (((four & 15U) * 0x00204081U) & kEachByte) << to;
}

// A byte has a column of the block's first half, and above it one of the second.
BlockLevels read_nibbles(const std::byte* low, uint32_t fifths = 0) {
  BlockLevels levels;
  for (size_t quad = 0; quad < kBlockQuads; ++quad) {
    levels.quads[quad] =
        bits_of(low, quad % 4, quad / 4 * 4, 4) | spread_bits(fifths >> (4 * quad), 4);
  }
  return levels;
}

// The types whose group is one block. After the header may come a fifth bit for each column.
BlockLevels read_plain(const Packing& packing, const std::byte* block) {
  const std::byte* high = block + packing.header_bytes();
  return packing.bits == 5 ? read_nibbles(high + 4, item_at<uint32_t>(high)) : read_nibbles(high);
}

// After its scale, IQ4_XS has two bytes of its factors' high bits, and four of their nibbles.
BlockLevels read_iq4_xs(const std::byte* group, size_t block) {
  BlockLevels levels = read_nibbles(group + 8 + (16 * block));
  levels.factors[0] = static_cast<uint8_t>(
      (field_of(group + 4, block, 4) | (field_of(group + 2, block, 2) << 4U)) - 32);
  return levels;
}

BlockLevels read_iq3(const std::byte* group, size_t block, uint32_t signs, unsigned factor) {
  BlockLevels levels;
  std::memcpy(levels.codes.data(), group + 2 + (kBlockQuads * block), kBlockQuads);
  for (size_t quad = 0; quad < kBlockQuads; ++quad)
    levels.quads[quad] = spread_bits(signs >> (4 * quad), 3);
  levels.factors[0] = static_cast<uint8_t>((2 * factor) + 1);
  return levels;
}

// After its codes, IQ3_S has 8 bytes of their ninth bits, 32 of signs, and its factors' nibbles.
BlockLevels read_iq3_s(const std::byte* group, size_t block) {
  const std::byte* ninths = group + kIq3AfterCodes;
  BlockLevels levels = read_iq3(group, block, item_at<uint32_t>(ninths + 8 + (4 * block)),
                                field_of(ninths + 40, block, 4));
  levels.ninths = item_at<uint8_t>(ninths + block);
  return levels;
}

// After its codes, IQ3_XXS has a word for each block: seven signs for each eight columns, and then
// the factor. The eighth sign makes the count of negative weights even.
BlockLevels read_iq3_xxs(const std::byte* group, size_t block) {
  const auto word = item_at<uint32_t>(group + kIq3AfterCodes + (4 * block));
  uint32_t signs = 0;
  for (size_t i = 0; i < 4; ++i) {
    const uint32_t seven = (word >> (7 * i)) & 127U;
    signs |= (seven | (std::popcount(seven) % 2 == 0 ? 0U : 128U)) << (8 * i);
  }
  return read_iq3(group, block, signs, word >> 28U);
}

// Q3_K has its high bits, its low bits, its factors' nibbles, their high bits, and last its scale.
constexpr size_t kQ3Low = 32;
constexpr size_t kQ3Factors = 96;
constexpr size_t kQ3FactorsHigh = 104;

BlockLevels read_q3(const std::byte* group, size_t block) {
  BlockLevels levels;
  for (size_t i = 0; i < 2; ++i) {
    const size_t part = (2 * block) + i;
    const unsigned low = field_of(group + kQ3Factors + (part % 8), part / 8, 4);
    const unsigned high = field_of(group + kQ3FactorsHigh + (part % 4), part / 4, 2);
    levels.factors[i] = static_cast<uint8_t>((low | (high << 4U)) - 32);
  }
  const std::byte* low = group + kQ3Low + (kBlockColumns * (block / 4));
  for (size_t quad = 0; quad < kBlockQuads; ++quad)
    levels.quads[quad] =
        bits_of(low, quad, block % 4 * 2, 2) | (bits_of(group, quad, block, 1) << 2U);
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

BlockLevels read_block(ggml_type type, const Packing& packing, const std::byte* group,
                       size_t block) {
  // clang-format off
  switch (type) {
    case GGML_TYPE_Q3_K: return read_q3(group, block);
    case GGML_TYPE_Q4_K:
    case GGML_TYPE_Q5_K: return read_k(packing, group, block);
    case GGML_TYPE_Q6_K: return read_q6(group, block);
    case GGML_TYPE_IQ3_XXS: return read_iq3_xxs(group, block);
    case GGML_TYPE_IQ3_S: return read_iq3_s(group, block);
    case GGML_TYPE_IQ4_XS: return read_iq4_xs(group, block);
    default: return read_plain(packing, group);
  }
  // clang-format on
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
  const size_t scale_at = type == GGML_TYPE_Q3_K || type == GGML_TYPE_Q6_K ? size - 2 : 0;
  for (size_t groups = columns / packing.group_columns(); groups > 0; --groups, row += size) {
    if (packing.scale == ScaleFormat::kExponent) {
      writer.copy<uint8_t>(row, 1, kMxfp4Bias);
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
