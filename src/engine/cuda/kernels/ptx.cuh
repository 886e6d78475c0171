// The instructions that the kernels need beside plain C++. The tests have a second version of this
// file, which runs the same kernels on a CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/vectors.cuh"

// The kernels use none of the toolkit's headers and libraries, so these are spelt out.
#include <__clang_cuda_builtin_vars.h>
#define REPRISE_DEVICE __attribute__((device)) inline
#define REPRISE_EARLY_KERNEL(name, most_threads, Params)                        \
  extern "C" __attribute__((global, launch_bounds(most_threads, 1))) void name( \
      __attribute__((grid_constant)) const Params params)

namespace reprise::cuda {

extern __attribute__((shared, aligned(1024))) std::byte dynamic_shared[];

REPRISE_DEVICE std::byte* shared_memory() {
  return dynamic_shared;
}

REPRISE_DEVICE uint32_t shared_address(const void* pointer) {
  return reinterpret_cast<size_t>((const __attribute__((address_space(3))) void*)pointer);
}

/// The same value, but the compiler cannot move what depends on it out of a loop, or take it apart.
REPRISE_DEVICE uint32_t opaque(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// The value of another lane. All lanes of the warp must call it, as they must `mma` and
/// `load_matrices`.
REPRISE_DEVICE uint32_t shuffle_word(uint32_t value, int lane) {
  return __nvvm_shfl_sync_idx_i32(~0U, value, lane, 31);
}

/// Orders the lanes' accesses to memory. All of them must call it.
REPRISE_DEVICE void sync_warp() {
  __nvvm_bar_warp_sync(~0U);
}

/// sums += a * b, for 16 by 16 and 16 by 8 F16 numbers.
REPRISE_DEVICE void mma(Sums& sums, Word4 a, uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

/// Four matrices of 8 by 8 F16 numbers from shared memory. Each lane names one of their rows.
template <bool Transposes>
REPRISE_DEVICE Word4 load_matrices(const void* row) {
  uint32_t x, y, z, w;
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "r"(shared_address(row))
                 : "memory");
  }
  return {x, y, z, w};
}

/// Starts copying 16 bytes to shared memory, or zeros unless `reads`.
REPRISE_DEVICE void copy_async(void* to, const void* from, bool reads = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(reads ? 16 : 0)
               : "memory");
}

/// Makes this thread's new copies a group.
REPRISE_DEVICE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all groups of this thread but the `Pending` newest.
template <int Pending>
REPRISE_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// From compute capability 9.0, a kernel starts while those before it still run. Before that, these
// two do nothing.

/// Until the kernels before this one have ended. Each block must call it, and may till then read
/// only what they do not write: weights, plans, and its own recurrent state.
REPRISE_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The next kernel starts once each block has called this or ended.
REPRISE_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The low four nibbles of `selector`, each under 8, pick bytes of `low` and `high`.
REPRISE_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  return __nvvm_prmt(low, high, selector);
}

/// Returns the value before.
REPRISE_DEVICE uint32_t atomic_add(uint32_t* target, uint32_t addend) {
  return __atomic_fetch_add(target, addend, __ATOMIC_RELAXED);
}

// These are within a few units of the last place, and `exp2` is exact at zero.
REPRISE_DEVICE float exp2(float x) {
  return __nvvm_ex2_approx_ftz_f(x);
}
REPRISE_DEVICE float log2(float x) {
  return __nvvm_lg2_approx_ftz_f(x);
}
REPRISE_DEVICE float reciprocal(float x) {
  return __nvvm_rcp_approx_ftz_f(x);
}
REPRISE_DEVICE float reciprocal_sqrt(float x) {
  return __nvvm_rsqrt_approx_ftz_f(x);
}
// These are within 2^-20 for an angle from -pi to pi.
REPRISE_DEVICE float sine(float x) {
  return __nvvm_sin_approx_f(x);
}
REPRISE_DEVICE float cosine(float x) {
  return __nvvm_cos_approx_f(x);
}

}  // namespace reprise::cuda
