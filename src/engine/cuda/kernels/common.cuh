// Arithmetic and reductions that several kernels use.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>
#include <utility>

#include "engine/cuda/kernels/ptx.cuh"
#include "engine/cuda/params.h"

// A kernel that has nothing to do until those before it have ended.
// NOLINTBEGIN(bugprone-macro-parentheses): these are names and types.
#define REPRISE_KERNEL(name, most_threads, Params)       \
  REPRISE_DEVICE void name##_body(const Params& params); \
  REPRISE_EARLY_KERNEL(name, most_threads, Params) {     \
    let_next_kernel_start();                             \
    wait_for_earlier_kernels();                          \
    name##_body(params);                                 \
  }                                                      \
  REPRISE_DEVICE void name##_body(const Params& params)
// NOLINTEND(bugprone-macro-parentheses)

namespace reprise::cuda {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLog2E = std::numbers::log2e_v<float>;
constexpr float kLn2 = std::numbers::ln2_v<float>;

REPRISE_DEVICE int thread_index() {
  return static_cast<int>(threadIdx.x);
}
/// For code that exists for each format. The compiler would otherwise compute the addresses of all
/// formats ahead, and keep them in registers.
REPRISE_DEVICE uint32_t unhoisted_thread() {
  return opaque(threadIdx.x) % 1024;
}
REPRISE_DEVICE int thread_count() {
  return static_cast<int>(blockDim.x);
}
REPRISE_DEVICE int lane_index() {
  return static_cast<int>(threadIdx.x % kWarpLanes);
}
REPRISE_DEVICE int warp_index() {
  return thread_index() / kWarpLanes;
}
REPRISE_DEVICE int warp_count() {
  return thread_count() / kWarpLanes;
}
REPRISE_DEVICE int block_x() {
  return static_cast<int>(blockIdx.x);
}
REPRISE_DEVICE int block_y() {
  return static_cast<int>(blockIdx.y);
}
REPRISE_DEVICE int block_z() {
  return static_cast<int>(blockIdx.z);
}

/// Calls `body.operator()<index>()` for an `index` below `Count`.
template <size_t Count, class Body>
REPRISE_DEVICE void dispatch(size_t index, const Body& body) {
  if (index == Count - 1) return body.template operator()<Count - 1>();
  if constexpr (Count > 1) dispatch<Count - 1>(index, body);
}

template <class Value>
REPRISE_DEVICE Value load(const void* from) {
  return *static_cast<const Value*>(from);
}

template <class Value>
REPRISE_DEVICE void store(void* to, Value value) {
  *static_cast<Value*>(to) = value;
}

template <class Value>
REPRISE_DEVICE Value fma(Value a, Value b, Value c) {
  return __builtin_elementwise_fma(a, b, c);
}

/// Of a number and a NaN, these give the number.
REPRISE_DEVICE float max(float a, float b) {
  return __builtin_fmaxf(a, b);
}
REPRISE_DEVICE float min(float a, float b) {
  return __builtin_fminf(a, b);
}
REPRISE_DEVICE int max(int a, int b) {
  return a > b ? a : b;
}
REPRISE_DEVICE int min(int a, int b) {
  return a < b ? a : b;
}
REPRISE_DEVICE uint64_t max(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

REPRISE_DEVICE float exp(float x) {
  return exp2(x * kLog2E);
}
REPRISE_DEVICE float sigmoid(float x) {
  return reciprocal(1 + exp(-x));
}

REPRISE_DEVICE uint32_t pack_halves(float low, float high) {
  return std::bit_cast<uint32_t>(__builtin_convertvector(Float2{low, high}, Half2));
}

/// A number and an index as one key. Keys are in the order of their numbers, and of equal numbers
/// the lower index has the greater key.
struct RankKey {
  static constexpr int kIndexBits = 22;
  static constexpr int kBits = 32 + kIndexBits;
  static constexpr uint32_t kIndexMask = (1U << kIndexBits) - 1;
  static constexpr uint32_t kSign = 1U << 31U;

  REPRISE_DEVICE static uint64_t of(float number, int index) {
    const auto bits = std::bit_cast<uint32_t>(number + 0.0F);  // Minus zero becomes zero.
    const uint64_t ordered = (bits & kSign) != 0 ? ~bits : bits | kSign;
    return (ordered << kIndexBits) | (kIndexMask - index);
  }
  REPRISE_DEVICE static int index(uint64_t key) {
    return static_cast<int>(kIndexMask - (key & kIndexMask));
  }
  REPRISE_DEVICE static float number(uint64_t key) {
    const auto ordered = static_cast<uint32_t>(key >> kIndexBits);
    return std::bit_cast<float>((ordered & kSign) != 0 ? ordered ^ kSign : ~ordered);
  }
};

template <class Value>
REPRISE_DEVICE Value shuffle(Value value, int lane) {
  if constexpr (sizeof(Value) == 4) {
    return std::bit_cast<Value>(shuffle_word(std::bit_cast<uint32_t>(value), lane));
  } else {
    const auto words = std::bit_cast<Word2>(value);
    return std::bit_cast<Value>(Word2{shuffle_word(words.x, lane), shuffle_word(words.y, lane)});
  }
}

/// The compiler knows that this is the same in all lanes, so a branch on it needs no reconvergence.
REPRISE_DEVICE int uniform_warp_index() {
  return shuffle(warp_index(), 0);
}

struct Add {
  REPRISE_DEVICE auto operator()(auto a, auto b) const { return a + b; }
};
struct Max {
  REPRISE_DEVICE auto operator()(auto a, auto b) const { return max(a, b); }
};

/// Over each run of so many `Lanes`, all of which get the same result.
template <class Join, int Lanes = kWarpLanes, class Value>
REPRISE_DEVICE Value warp_reduce(Value value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2)
    value = Join()(value, shuffle(value, lane_index() ^ distance));
  return value;
}

/// All threads get the result. It uses the first 256 bytes of shared memory. Zero must change
/// nothing as an operand.
template <class Join, class Value>
REPRISE_DEVICE Value block_reduce(Value value) {
  auto* parts = reinterpret_cast<Value*>(shared_memory());
  value = warp_reduce<Join>(value);
  if (lane_index() == 0) parts[warp_index()] = value;
  __syncthreads();
  value = lane_index() < warp_count() ? parts[lane_index()] : Value();
  __syncthreads();
  return warp_reduce<Join>(value);
}

}  // namespace reprise::cuda
