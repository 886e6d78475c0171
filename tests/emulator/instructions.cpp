// The instructions of a whole warp. In the manual's words, a lane's group is `lane / 4`, and its
// place in that is `lane % 4`.
#include <bit>
#include <cstring>

#include "blocks.h"

namespace reprise::emulator {
namespace {

float half_of(uint32_t word, size_t which) {
  return std::bit_cast<_Float16>(static_cast<uint16_t>(word >> (16 * which)));
}

// The lanes of each octet name the rows of one matrix.
std::array<std::array<uint16_t, 8>, kLanes> named_rows(Warp warp) {
  std::array<std::array<uint16_t, 8>, kLanes> rows{};
  for (size_t lane = 0; lane < kLanes; ++lane) {
    check_shared(warp[lane].address);
    std::memcpy(rows[lane].data(), warp[lane].address, sizeof rows[lane]);
  }
  return rows;
}

}  // namespace

void shuffle(Warp warp) {
  for (Operands& lane : warp) lane.result[0] = warp[lane.words[1] % kLanes].words[0];
}

// mma.m16n8k16 with F16 operands. A GPU rounds its sums otherwise, so its last bits differ.
void multiply_matrices(Warp warp) {
  float a[16][16];
  float b[16][8];
  float c[16][8];
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const size_t group = lane / 4;
    const size_t pair = lane % 4 * 2;
    const Operands& own = warp[lane];
    for (size_t i = 0; i < 8; ++i)
      a[group + (i / 2 % 2 * 8)][pair + (i % 2) + (i / 4 * 8)] = half_of(own.words[i / 2], i % 2);
    for (size_t i = 0; i < 4; ++i) {
      b[pair + (i % 2) + (i / 2 * 8)][group] = half_of(own.words[4 + (i / 2)], i % 2);
      c[group + (i / 2 * 8)][pair + (i % 2)] = std::bit_cast<float>(own.result[i]);
    }
  }
  for (size_t row = 0; row < 16; ++row) {
    for (size_t k = 0; k < 16; ++k) {
      for (size_t column = 0; column < 8; ++column) c[row][column] += a[row][k] * b[k][column];
    }
  }
  for (size_t lane = 0; lane < kLanes; ++lane) {
    for (size_t i = 0; i < 4; ++i)
      warp[lane].result[i] =
          std::bit_cast<uint32_t>(c[(lane / 4) + (i / 2 * 8)][(lane % 4 * 2) + (i % 2)]);
  }
}

void load_matrices(Warp warp) {
  const auto rows = named_rows(warp);
  for (size_t lane = 0; lane < kLanes; ++lane) {
    for (size_t matrix = 0; matrix < 4; ++matrix)
      std::memcpy(&warp[lane].result[matrix], &rows[(8 * matrix) + (lane / 4)][lane % 4 * 2], 4);
  }
}

void load_transposed(Warp warp) {
  const auto rows = named_rows(warp);
  for (size_t lane = 0; lane < kLanes; ++lane) {
    for (size_t matrix = 0; matrix < 4; ++matrix) {
      const size_t row = (8 * matrix) + (lane % 4 * 2);
      warp[lane].result[matrix] = rows[row][lane / 4] | (uint32_t{rows[row + 1][lane / 4]} << 16U);
    }
  }
}

}  // namespace reprise::emulator
