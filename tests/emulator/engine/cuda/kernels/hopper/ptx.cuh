// Stands in for the file of this name in src/.
#pragma once

#include "engine/cuda/kernels/ptx.cuh"
#include "hopper.h"

namespace reprise::cuda {

using emulator::arrive;
using emulator::arrive_after_copies;
using emulator::commit_wgmmas;
using emulator::copy_bulk;
using emulator::init_barrier;
using emulator::SharedOperand;
using emulator::wait_for_phase;

template <int Count, bool IsMore>
void set_registers() {}
inline void fence_shared() {}
inline void begin_wgmmas() {}
inline void pin(auto& /*registers*/) {}

template <int Pending>
void wait_for_wgmmas() {
  emulator::wait_for_wgmmas(Pending);
}

template <bool ByColumns = false, int Octets>
void wgmma(Sums (&sums)[Octets], Word4 a, SharedOperand b) {
  emulator::start_wgmma({sums, std::bit_cast<std::array<uint32_t, 4>>(a), {}, b, ByColumns, true});
}

template <bool Adds>
void wgmma(Sums (&sums)[8], SharedOperand a, SharedOperand b) {
  emulator::start_wgmma({sums, {}, a, b, false, Adds});
}

}  // namespace reprise::cuda
