// A ring of buffers in shared memory, which a block's last warpgroup fills for the others.
#pragma once

#include "engine/cuda/kernels/common.cuh"
#include "engine/cuda/kernels/hopper/ptx.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

class Ring {
 public:
  /// All threads of the block make one, at the same time.
  REPRISE_DEVICE Ring(std::byte* first, RingShape shape) : first_(first), shape_(shape) {
    if (thread_index() < shape.stages) {
      init_barrier(is_full(thread_index()), hopper::kGroupThreads);
      init_barrier(is_empty(thread_index()), hopper::kComputingWarps);
    }
    fence_shared();
    __syncthreads();
  }

  /// Runs each warpgroup's part, and gives the registers to those that compute.
  template <class Copy, class Compute>
  REPRISE_DEVICE static void split(const Copy& copy, const Compute& compute) {
    if (uniform_warp_index() >= hopper::kComputingWarps) {
      set_registers<56, false>();
      copy();
      commit_copies();
      wait_for_copies<0>();
    } else {
      set_registers<224, true>();
      compute();
    }
  }

  /// Waits for a free stage, into which `copy(stage, barrier)` then starts copying.
  template <class Copy>
  REPRISE_DEVICE void fill(const Copy& copy) {
    wait_for_phase(is_empty(next_), parity_ ^ 1U);
    copy(stage(), is_full(next_));
    arrive_after_copies(is_full(next_));
    advance();
  }

  /// Waits for the next stage.
  REPRISE_DEVICE std::byte* take() {
    wait_for_phase(is_full(next_), parity_);
    std::byte* taken = stage();
    advance();
    return taken;
  }

  /// The warp has finished with the oldest stage that it took.
  REPRISE_DEVICE void release() {
    sync_warp();
    if (lane_index() == 0) arrive(is_empty(oldest_));
    oldest_ = oldest_ + 1 == shape_.stages ? 0 : oldest_ + 1;
  }

 private:
  REPRISE_DEVICE std::byte* stage() const { return first_ + (next_ * shape_.stage_bytes); }
  REPRISE_DEVICE uint64_t* is_full(int stage) const {
    return reinterpret_cast<uint64_t*>(first_ + (shape_.stages * shape_.stage_bytes)) + (2 * stage);
  }
  REPRISE_DEVICE uint64_t* is_empty(int stage) const { return is_full(stage) + 1; }
  REPRISE_DEVICE void advance() {
    if (++next_ < shape_.stages) return;
    next_ = 0;
    parity_ ^= 1U;
  }

  std::byte* first_;
  RingShape shape_;
  int next_ = 0;
  int oldest_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
