#include "hopper.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

namespace reprise::emulator {
namespace {

struct Phase {
  int threads = 0;
  int arrived = 0;
  uint32_t parity = 0;
  std::vector<AsyncCopy> copies;
};

struct Queue {
  std::deque<std::vector<Wgmma>> groups;
  std::vector<Wgmma> open;
};

// They are never destroyed, since other threads may still use them at exit.
// NOLINTBEGIN(bugprone-throwing-static-initialization)
auto& phases = *new std::map<const uint64_t*, Phase>();
auto& queues = *new std::array<Queue, kMostThreads>();
// NOLINTEND(bugprone-throwing-static-initialization)

Phase& phase_of(const uint64_t* barrier) {
  if (*barrier != 0) fault("a barrier was not set up, or has been written over");
  return phases.at(barrier);
}

// Eight numbers of a row. The swizzle is one of addresses, so groups must be aligned.
void read_piece(SharedOperand operand, size_t row, size_t piece, float* to) {
  size_t at = (operand.first - shared_memory()) + (row / 8 * operand.group_bytes) +
              (row % 8 * 128) + (piece / 8 * 1024) + (piece % 8 * 16);
  at ^= at / 128 % 8 * 16;
  check_shared(shared_memory() + at);
  std::array<_Float16, 8> halves{};
  std::memcpy(halves.data(), shared_memory() + at, sizeof halves);
  std::ranges::copy(halves, to);
}

// Each lane's address is its `Wgmma`. The sums go in the order of `multiply_matrices`.
void multiply_shared(Warp warp) {
  const auto of = [&](size_t lane) { return static_cast<const Wgmma*>(warp[lane].address); };
  const Wgmma& first = *of(0);
  float a[16][16];
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (first.a.first != nullptr) {
      read_piece(first.a, (threadIdx.x / kLanes % 4 * 16) + (lane / 2), lane % 2,
                 &a[lane / 2][lane % 2 * 8]);
      continue;
    }
    const auto halves = std::bit_cast<std::array<_Float16, 8>>(of(lane)->registers);
    for (size_t i = 0; i < 8; ++i)
      a[(lane / 4) + (i / 2 % 2 * 8)][(lane % 4 * 2) + (i % 2) + (i / 4 * 8)] = halves[i];
  }
  for (size_t octet = 0; octet < first.sums.size(); ++octet) {
    float b[16][8];
    for (size_t i = 0; i < 16; ++i) {
      if (first.by_columns) {
        read_piece(first.b, i, octet, b[i]);
        continue;
      }
      float piece[8];
      read_piece(first.b, (8 * octet) + (i / 2), i % 2, piece);
      for (size_t k = 0; k < 8; ++k) b[(i % 2 * 8) + k][i / 2] = piece[k];
    }
    for (size_t row = 0; row < 16; ++row) {
      const auto sum = [&](size_t column) -> float& {
        return of((row % 8 * 4) + (column / 2))->sums[octet][(row / 8 * 2) + (column % 2)];
      };
      float c[8];
      for (size_t column = 0; column < 8; ++column) c[column] = first.adds ? sum(column) : 0;
      for (size_t k = 0; k < 16; ++k) {
        for (size_t column = 0; column < 8; ++column) c[column] += a[row][k] * b[k][column];
      }
      for (size_t column = 0; column < 8; ++column) sum(column) = c[column];
    }
  }
}

}  // namespace

void init_barrier(uint64_t* barrier, int threads) {
  *barrier = 0;
  phases[barrier] = {threads};
}

void arrive(uint64_t* barrier) {
  Phase& phase = phase_of(barrier);
  if (++phase.arrived < phase.threads) return;
  for (const AsyncCopy& copy : phase.copies) copy.land();
  phase.copies.clear();
  phase.arrived = 0;
  phase.parity ^= 1U;
}

void arrive_after_copies(uint64_t* barrier) {
  std::ranges::copy(own_copies(), std::back_inserter(phase_of(barrier).copies));
  own_copies().clear();
  arrive(barrier);
}

void wait_for_phase(uint64_t* barrier, uint32_t parity) {
  // The lanes go on together, or one could come a whole phase too late.
  with_warp([](Warp /*warp*/) {});
  while (phase_of(barrier).parity == parity) yield();
  with_warp([](Warp /*warp*/) {});
}

void copy_bulk(void* to, const void* from, int bytes, uint64_t* barrier) {
  if (bytes <= 0 || bytes % 16 != 0) fault("a bulk copy is no multiple of 16 bytes");
  for (int at = 0; at < bytes; at += 16) {
    copy_async(static_cast<std::byte*>(to) + at, static_cast<const std::byte*>(from) + at, true);
    phase_of(barrier).copies.push_back(own_copies().back());
    own_copies().pop_back();
  }
}

void start_wgmma(const Wgmma& wgmma) {
  queues[threadIdx.x].open.push_back(wgmma);
}

void commit_wgmmas() {
  Queue& queue = queues[threadIdx.x];
  queue.groups.push_back(std::move(queue.open));
  queue.open.clear();
}

void wait_for_wgmmas(size_t pending) {
  for (Queue& queue = queues[threadIdx.x]; queue.groups.size() > pending;
       queue.groups.pop_front()) {
    for (const Wgmma& wgmma : queue.groups.front()) {
      operands().address = &wgmma;
      with_warp(multiply_shared);
    }
  }
}

}  // namespace reprise::emulator
