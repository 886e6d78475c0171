// Reads the levels of a block as a GGUF file has them. It is inline, since a repacking calls it for
// every block of a model.
#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "engine/quants/coding.h"

namespace reprise::quants {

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
inline Quad bits_of(const std::byte* bytes, size_t quad, size_t shift, size_t count) {
  return (item_at<Quad>(bytes + (4 * quad)) >> shift) & (((1U << count) - 1) * kEachByte);
}

// The `count` bits of item `index`, where such items fill bytes from the lowest bit up.
inline unsigned field_of(const std::byte* bytes, size_t index, size_t count) {
  return (item_at<uint8_t>(bytes + (index * count / 8)) >> (index * count % 8)) &
         ((1U << count) - 1);
}

// Gives each byte of a quad one bit of `four`, at its bit `to`.
inline Quad spread_bits(uint32_t four, size_t to) {
  return (((four & 15U) * 0x00204081U) & kEachByte) << to;
}

// A byte has a column of the block's first half, and above it one of the second.
inline BlockLevels read_nibbles(const std::byte* low, uint32_t fifths = 0) {
  BlockLevels levels;
  for (size_t quad = 0; quad < kBlockQuads; ++quad) {
    levels.quads[quad] =
        bits_of(low, quad % 4, quad / 4 * 4, 4) | spread_bits(fifths >> (4 * quad), 4);
  }
  return levels;
}

// The types whose group is one block. After the header may come a fifth bit for each column.
inline BlockLevels read_plain(const Coding& coding, const std::byte* block) {
  const std::byte* high = block + coding.header_bytes();
  return coding.bits == 5 ? read_nibbles(high + 4, item_at<uint32_t>(high)) : read_nibbles(high);
}

// After its scale, IQ4_XS has two bytes of its factors' high bits, and four of their nibbles.
inline BlockLevels read_iq4_xs(const std::byte* group, size_t block) {
  BlockLevels levels = read_nibbles(group + 8 + (16 * block));
  levels.factors[0] = static_cast<uint8_t>(
      (field_of(group + 4, block, 4) | (field_of(group + 2, block, 2) << 4U)) - 32);
  return levels;
}

inline BlockLevels read_iq3(const std::byte* group, size_t block, uint32_t signs, unsigned factor) {
  BlockLevels levels;
  std::memcpy(levels.codes.data(), group + 2 + (kBlockQuads * block), kBlockQuads);
  for (size_t quad = 0; quad < kBlockQuads; ++quad)
    levels.quads[quad] = spread_bits(signs >> (4 * quad), 3);
  levels.factors[0] = static_cast<uint8_t>((2 * factor) + 1);
  return levels;
}

// After its codes, IQ3_S has 8 bytes of their ninth bits, 32 of signs, and its factors' nibbles.
inline BlockLevels read_iq3_s(const std::byte* group, size_t block) {
  const std::byte* ninths = group + kIq3AfterCodes;
  BlockLevels levels = read_iq3(group, block, item_at<uint32_t>(ninths + 8 + (4 * block)),
                                field_of(ninths + 40, block, 4));
  levels.ninths = item_at<uint8_t>(ninths + block);
  return levels;
}

// After its codes, IQ3_XXS has a word for each block: seven signs for each eight columns, and then
// the factor. The eighth sign makes the count of negative weights even.
inline BlockLevels read_iq3_xxs(const std::byte* group, size_t block) {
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

inline BlockLevels read_q3(const std::byte* group, size_t block) {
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
inline BlockLevels read_k(const Coding& coding, const std::byte* group, size_t block) {
  const std::byte* factors = group + coding.header_bytes();
  const std::byte* high = factors + 12;
  const std::byte* low = high + (kBlockColumns * (coding.bits - 4 + (block / 2)));
  BlockLevels levels;
  for (size_t i = 0; i < 2; ++i) {
    const unsigned first = item_at<uint8_t>(factors + (4 * i) + (block % 4));
    const unsigned last = item_at<uint8_t>(factors + 8 + (block % 4));
    levels.factors[i] = static_cast<uint8_t>(
        block < 4 ? first & 63U : ((last >> (4 * i)) & 15U) | (first >> 6U << 4U));
  }
  for (size_t quad = 0; quad < kBlockQuads; ++quad) {
    levels.quads[quad] =
        bits_of(low, quad, block % 2 * 4, 4) | (bits_of(high, quad, block, coding.bits - 4) << 4U);
  }
  return levels;
}

// Q6_K has its nibbles, its high bits, its factors, and last its scale.
constexpr size_t kQ6High = 128;
constexpr size_t kQ6Factors = 192;

inline BlockLevels read_q6(const std::byte* group, size_t block) {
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

/// Of any type that has a coding, but for Q8_0, whose levels are plain bytes.
inline BlockLevels read_block(ggml_type type, const Coding& coding, const std::byte* group,
                              size_t block) {
  // clang-format off
  switch (type) {
    case GGML_TYPE_Q3_K: return read_q3(group, block);
    case GGML_TYPE_Q4_K:
    case GGML_TYPE_Q5_K: return read_k(coding, group, block);
    case GGML_TYPE_Q6_K: return read_q6(group, block);
    case GGML_TYPE_IQ3_XXS: return read_iq3_xxs(group, block);
    case GGML_TYPE_IQ3_S: return read_iq3_s(group, block);
    case GGML_TYPE_IQ4_XS: return read_iq4_xs(group, block);
    default: return read_plain(coding, group);
  }
  // clang-format on
}

}  // namespace reprise::quants
