// What compute capability 9.0 adds, for a running thread. Copies and products happen as late as
// they may, so a missing wait changes results.
#pragma once

#include "blocks.h"

#pragma GCC visibility push(hidden)
namespace reprise::emulator {

void init_barrier(uint64_t* barrier, int threads);
void arrive(uint64_t* barrier);
void arrive_after_copies(uint64_t* barrier);
void wait_for_phase(uint64_t* barrier, uint32_t parity);
void copy_bulk(void* to, const void* from, int bytes, uint64_t* barrier);

struct SharedOperand {
  SharedOperand operator+(int bytes) const { return {first + bytes, group_bytes}; }

  const std::byte* first = nullptr;
  uint32_t group_bytes = 0;
};

struct Wgmma {
  std::span<std::array<float, 4>> sums;
  /// The first operand is in `registers` unless `a` is set.
  std::array<uint32_t, 4> registers;
  SharedOperand a, b;
  bool by_columns, adds;
};

void start_wgmma(const Wgmma& wgmma);
void commit_wgmmas();
void wait_for_wgmmas(size_t pending);

}  // namespace reprise::emulator
#pragma GCC visibility pop
