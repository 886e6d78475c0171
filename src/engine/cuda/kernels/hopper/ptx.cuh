// The instructions that only compute capability 9.0 has. The tests have a second version of this
// file too.
#pragma once

#include "engine/cuda/kernels/ptx.cuh"

namespace reprise::cuda {

/// Each thread of the warpgroup then has so many registers. It waits until others have freed them.
template <int Count, bool IsMore>
REPRISE_DEVICE void set_registers() {
  if constexpr (IsMore) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
  }
}

// A barrier in shared memory ends a phase once so many threads have arrived, and all bytes that it
// expects.

REPRISE_DEVICE void init_barrier(uint64_t* barrier, int threads) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(threads)
               : "memory");
}

REPRISE_DEVICE void arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/// The thread arrives once its `copy_async` so far are done, and goes on meanwhile.
REPRISE_DEVICE void arrive_after_copies(uint64_t* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

/// Until the current phase has another `parity`.
REPRISE_DEVICE void wait_for_phase(uint64_t* barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; "
      "@!done bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/// Starts copying a multiple of 16 bytes to shared memory, which the barrier's phase then expects.
REPRISE_DEVICE void copy_bulk(void* to, const void* from, int bytes, uint64_t* barrier) {
  asm volatile(
      "mbarrier.expect_tx.relaxed.cta.shared.b64 [%3], %2; "
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

/// Lets `wgmma` and `copy_bulk` see what other instructions have written to shared memory.
REPRISE_DEVICE void fence_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// F16 rows in shared memory, in groups of eight that are `swizzled` for each 64 columns. A group's
/// next 64 columns are 1,024 bytes further.
class SharedOperand {
 public:
  REPRISE_DEVICE SharedOperand(const std::byte* first, uint32_t group_bytes)
      : low_((shared_address(first) >> 4U) | (64U << 16U)),
        high_((group_bytes >> 4U) | (1U << 30U)) {}

  REPRISE_DEVICE SharedOperand operator+(int bytes) const {
    SharedOperand further = *this;
    further.low_ += bytes >> 4;
    return further;
  }
  REPRISE_DEVICE uint64_t descriptor() const { return low_ | (uint64_t{high_} << 32U); }

 private:
  uint32_t low_, high_;
};

// `wgmma` runs beside its four warps, each of which has 16 rows of the sums as `mma` would.

/// Comes before a `wgmma` whose registers other instructions have touched.
REPRISE_DEVICE void begin_wgmmas() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Makes the new ones a group.
REPRISE_DEVICE void commit_wgmmas() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all groups but the `Pending` newest.
template <int Pending>
REPRISE_DEVICE void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving any use of these registers across this place.
template <int Octets>
REPRISE_DEVICE void pin(Sums (&sums)[Octets]) {
#pragma unroll
  for (int i = 0; i < 4 * Octets; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}
template <int Count>
REPRISE_DEVICE void pin(Word4 (&operands)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) operands[i / 4][i % 4] = opaque(operands[i / 4][i % 4]);
}

// The instruction names each register of its sums. These list the octets after the first.
// clang-format off
#define REPRISE_64(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define REPRISE_96(X) REPRISE_64(X) X(8) X(9) X(10) X(11)
#define REPRISE_128(X) REPRISE_96(X) X(12) X(13) X(14) X(15)
#define REPRISE_160(X) REPRISE_128(X) X(16) X(17) X(18) X(19)
#define REPRISE_256(X) REPRISE_160(X) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
#define REPRISE_NAMES(i) "%[a" #i "], %[b" #i "], %[c" #i "], %[d" #i "]"
#define REPRISE_SUMS(i) [a##i] "+f"(sums[i][0]), [b##i] "+f"(sums[i][1]), [c##i] "+f"(sums[i][2]), [d##i] "+f"(sums[i][3])
#define REPRISE_MORE_NAMES(i) ", " REPRISE_NAMES(i)
#define REPRISE_MORE_SUMS(i) , REPRISE_SUMS(i)
#define REPRISE_WGMMA(N, rest, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {" \
               REPRISE_NAMES(0) REPRISE_##N(REPRISE_MORE_NAMES) "}, " rest \
               : REPRISE_SUMS(0) REPRISE_##N(REPRISE_MORE_SUMS) : __VA_ARGS__)
#define REPRISE_WGMMA_OF_REGISTERS(N) \
  if constexpr (8 * Octets == N) \
    REPRISE_WGMMA(N, "{%[x], %[y], %[z], %[w]}, %[b], 1, 1, 1, %[by_columns];", \
                  [x] "r"(a.x), [y] "r"(a.y), [z] "r"(a.z), [w] "r"(a.w), [b] "l"(b.descriptor()), \
                  [by_columns] "n"(ByColumns ? 1 : 0))
// clang-format on

/// sums += a * b. A column of the sums takes 16 numbers of a row of `b`, or `ByColumns` one number
/// of 16 rows.
template <bool ByColumns = false, int Octets>
REPRISE_DEVICE void wgmma(Sums (&sums)[Octets], Word4 a, SharedOperand b) {
  static_assert(Octets == 32 || (Octets % 4 == 0 && Octets >= 8 && Octets <= 20));
  REPRISE_WGMMA_OF_REGISTERS(64);
  REPRISE_WGMMA_OF_REGISTERS(96);
  REPRISE_WGMMA_OF_REGISTERS(128);
  REPRISE_WGMMA_OF_REGISTERS(160);
  REPRISE_WGMMA_OF_REGISTERS(256);
}

/// The same with the warpgroup's 64 rows of `a`. Unless it `Adds`, earlier sums count as zeros.
template <bool Adds>
REPRISE_DEVICE void wgmma(Sums (&sums)[8], SharedOperand a, SharedOperand b) {
  REPRISE_WGMMA(64, "%[a], %[b], %[adds], 1, 1, 0, 0;", [a] "l"(a.descriptor()),
                [b] "l"(b.descriptor()), [adds] "n"(Adds ? 1 : 0));
}

}  // namespace reprise::cuda
