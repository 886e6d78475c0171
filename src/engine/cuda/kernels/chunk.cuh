// Turns a chunk of weights, as `weight_layout.h` describes it, into F16 numbers in registers.
//
// Every kernel that reads weights goes through this, so a weight is the same number in all of them.
#pragma once

#include "engine/cuda/kernels/common.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

/// Calls `body.operator()<format>()`.
template <class Body>
REPRISE_DEVICE void with_format(const Matrix& matrix, const Body& body) {
  dispatch<kFormats.size()>(matrix.format, [&]<size_t Index>() {
    constexpr Format kFormat = kFormats[Index];
    body.template operator()<kFormat>();
  });
}

/// One lane's share of a chunk.
template <Format F>
class Chunk {
 public:
  REPRISE_DEVICE Chunk(const std::byte* chunk, const std::byte* header, int lane) {
#pragma unroll
    for (int word = 0; word + 4 <= F.bits; word += 4)
      read_words<4>(chunk + F.word_offset(word, lane), levels_ + word);
    read_words<F.bits & 2>(chunk + F.word_offset(F.bits & ~3, lane), levels_ + (F.bits & ~3));
    read_words<F.bits & 1>(chunk + F.word_offset(F.bits - 1, lane), levels_ + (F.bits - 1));
    read_words<F.scale_words()>(chunk + F.scales_offset(lane), scales_);
    read_words<F.header_words()>(header + F.header_offset(lane), header_);
  }

  /// The first operands of the two `mma` that take a block. Within one, the lane's two rows take
  /// turns.
  REPRISE_DEVICE void widen(int block, Word4 table, Word4 (&operands)[2]) const {
    Half2 scales[2] = {};  // NOLINT(misc-const-correctness): most layouts write it.
    if constexpr (F.scales != Scales::kNone) scales[0] = scales_of(block, 0);
    if constexpr (F.has_minimum || F.has_half_blocks) scales[1] = scales_of(block, 1);
#pragma unroll
    for (int step = 0; step < 2; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (F.scales == Scales::kNone) {
          operands[step][i] = levels_[(8 * block) + (4 * step) + i];
        } else {
          const Half2 values = values_of((4 * block) + (2 * (i % 2)) + step, i / 2, table);
          const Half2 scale = scales[F.has_half_blocks ? step : 0][i % 2];
          operands[step][i] = std::bit_cast<uint32_t>(
              F.has_minimum ? fma<Half2>(values, scale, scales[1][i % 2]) : values * scale);
        }
      }
    }
  }

 private:
  template <int Count>
  REPRISE_DEVICE static void read_words(const std::byte* from, uint32_t* to) {
    if constexpr (Count > 0) {
      const auto words = load<Vector<uint32_t, Count>>(from);
#pragma unroll
      for (int i = 0; i < Count; ++i) to[i] = words[i];
    }
  }

  // The F16 whose high byte is 0x64 is 1024 plus its low byte. An instruction has room for one
  // constant, so unused bytes make the 0x64 a variable. The selector would be loaded each time.
  REPRISE_DEVICE static Half2 bytes_less(uint32_t bytes, int first, int second, int offset) {
    const uint32_t biased =
        permute_bytes(bytes, 0x64 | (threadIdx.x << 8U), 0x4040 | first | (second << 8));
    return std::bit_cast<Half2>(biased) - static_cast<_Float16>(1024 + offset);
  }

  // A quad's bit field of so many `Bits` in each byte, from the words at `first`.
  template <int Bits>
  REPRISE_DEVICE uint32_t field(int first, int quad) const {
    if constexpr (Bits == 0) return 0;
    constexpr uint32_t kMask = ((1U << Bits) - 1) * 0x01010101U;
    return (levels_[first + (quad * Bits / 8)] >> (quad * Bits % 8)) & kMask;
  }

  // The values of a quad's first or second pair of levels.
  REPRISE_DEVICE Half2 values_of(int quad, int pair, Word4 table) const {
    if constexpr (F.has_table) {
      // Half a word has the same pair of two quads, whose nibbles take turns.
      const uint32_t nibbles = levels_[quad / 2] >> (16 * pair);
      const uint32_t low = permute_bytes(table.x, table.y, nibbles & 0x7777U);
      const uint32_t high = permute_bytes(table.z, table.w, nibbles & 0x7777U);
      const uint32_t bytes = permute_bytes(low, high, 0x3210U | ((nibbles >> 1U) & 0x4444U));
      return bytes_less(bytes, quad % 2, (quad % 2) + 2, 128);
    } else {
      constexpr int kLow = F.low_bits();
      const uint32_t bytes = field<kLow>(0, quad) | (field<F.bits - kLow>(kLow, quad) << kLow);
      return bytes_less(bytes, 2 * pair, (2 * pair) + 1, F.has_minimum ? 0 : 1 << (F.bits - 1));
    }
  }

  // Of both rows. `which` is 0 for the scale, and 1 for the minimum or the second half's scale.
  REPRISE_DEVICE Half2 scales_of(int block, int which) const {
    if constexpr (F.scales == Scales::kF16) {
      return std::bit_cast<Half2>(scales_[(2 * which) + block]);
    } else if constexpr (F.scales == Scales::kFactor) {
      const Half2 both = bytes_less(scales_[which], 2 * block, (2 * block) + 1, 128) *
                         std::bit_cast<Half2>(header_[F.has_minimum ? which : 0]);
      // The compiler would compute each half alone.
      return std::bit_cast<Half2>(opaque(std::bit_cast<uint32_t>(both)));
    } else {
      return std::bit_cast<Half2>(permute_bytes(scales_[0], 0, block == 0 ? 0x1404 : 0x3424));
    }
  }

  uint32_t levels_[F.bits] = {};
  uint32_t scales_[4] = {};
  uint32_t header_[2] = {};
};

/// Starts copying a `Count` of chunks and then their header to shared memory. So many `Threads`
/// share the work. Chunks from `end` on are zeros.
template <Format F, int Threads, int Count = 1>
REPRISE_DEVICE void fetch_chunks(uint32_t thread, std::byte* to, const std::byte* panel, int chunk,
                                 int chunks, int end = INT32_MAX) {
  constexpr int kBytes = Count * F.chunk_bytes();
  const int own = 16 * static_cast<int>(thread % Threads);
  const int real = (Count == 1 ? 1 : min(end - chunk, Count)) * F.chunk_bytes();
  const std::byte* from = panel + (chunk * F.chunk_bytes());
#pragma unroll
  for (int at = 0; at < kBytes; at += 16 * Threads) {
    if (at + own < kBytes) copy_async(to + at + own, from + at + own, at + own < real);
  }
  if (own < F.header_bytes())
    copy_async(to + kBytes + own, panel + F.header_of(chunk, chunks) + own, real > 0);
}

REPRISE_DEVICE Word4 table_of(const Matrix& matrix) {
  const auto* words = reinterpret_cast<const uint32_t*>(matrix.table.data());
  return {words[0], words[1], words[2], words[3]};
}

/// The scales of a lane's two rows.
REPRISE_DEVICE Float2 row_scales(const Matrix& matrix, const std::byte* panel, int lane) {
  return load<Float2>(panel + matrix.panel_bytes - (4 * kPanelRows) + (8 * (lane / 4)));
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
