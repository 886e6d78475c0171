// Stands in for the file of this name in src/, so that the kernels compile for a CPU.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "blocks.h"
#include "engine/cuda/kernels/vectors.cuh"

#define REPRISE_DEVICE inline
// NOLINTBEGIN(bugprone-macro-parentheses): these are names and types.
#define REPRISE_EARLY_KERNEL(name, most_threads, Params)                            \
  static void name(const Params& params);                                           \
  extern "C" const emulator::Kernel emulated_##name = {                             \
      #name, [](const void* params) { name(*static_cast<const Params*>(params)); }, \
      sizeof(Params), most_threads};                                                \
  static void name(const Params& params)
// NOLINTEND(bugprone-macro-parentheses)

namespace reprise::cuda {

using emulator::blockDim;
using emulator::blockIdx;
using emulator::commit_copies;
using emulator::gridDim;
using emulator::shared_memory;
using emulator::threadIdx;
using emulator::wait_for_earlier_kernels;

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): CUDA's name.
inline void __syncthreads() {
  emulator::barrier();
}

inline uint32_t opaque(uint32_t value) {
  return value;
}

inline void let_next_kernel_start() {}

inline uint32_t shuffle_word(uint32_t value, int lane) {
  emulator::Operands& own = emulator::operands();
  own.words = {value, static_cast<uint32_t>(lane)};
  emulator::with_warp(emulator::shuffle);
  return own.result[0];
}

inline void sync_warp() {
  shuffle_word(0, 0);
}

inline void mma(Sums& sums, Word4 a, uint32_t b0, uint32_t b1) {
  emulator::Operands& own = emulator::operands();
  own.words = {a.x, a.y, a.z, a.w, b0, b1};
  std::memcpy(own.result.data(), &sums, sizeof sums);
  emulator::with_warp(emulator::multiply_matrices);
  sums = std::bit_cast<Sums>(own.result);
}

template <bool Transposes>
Word4 load_matrices(const void* row) {
  emulator::Operands& own = emulator::operands();
  own.address = row;
  emulator::with_warp(Transposes ? emulator::load_transposed : emulator::load_matrices);
  return std::bit_cast<Word4>(own.result);
}

inline void copy_async(void* to, const void* from, bool reads = true) {
  emulator::copy_async(to, from, reads);
}

template <int Pending>
void wait_for_copies() {
  emulator::wait_for_copies(Pending);
}

inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  // A GPU would spread the byte's sign.
  if ((selector & 0x8888U) != 0) emulator::fault("a selector of prmt is over 7");
  const uint64_t bytes = (uint64_t{high} << 32U) | low;
  uint32_t result = 0;
  for (unsigned i = 0; i < 4; ++i)
    result |= ((bytes >> (8 * ((selector >> (4 * i)) & 7U))) & 0xFFU) << (8 * i);
  return result;
}

inline uint32_t atomic_add(uint32_t* target, uint32_t addend) {
  return (*target += addend) - addend;
}

inline float exp2(float x) {
  return x < -126 ? 0 : std::exp2(x);
}
inline float log2(float x) {
  return std::log2(x);
}
inline float reciprocal(float x) {
  return 1 / x;
}
inline float reciprocal_sqrt(float x) {
  return 1 / std::sqrt(x);
}
inline float sine(float x) {
  return std::sin(x);
}
inline float cosine(float x) {
  return std::cos(x);
}

}  // namespace reprise::cuda
