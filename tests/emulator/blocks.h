// Runs a kernel's blocks on one CPU thread, with a fibre for each of theirs.
//
// A warp runs as far as it can before the next one starts, and blocks, warps and lanes go upwards
// in one launch and downwards in the next. So a missing barrier changes results, as do a read of
// shared memory that nothing has written, and a copy that is not waited for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace reprise::emulator {

constexpr size_t kLanes = 32;
constexpr size_t kMostThreads = 1024;
constexpr size_t kMostSharedBytes = size_t{227} * 1024;

struct Index {
  unsigned x = 0, y = 0, z = 0;
};

/// The driver finds one as the symbol `emulated_NAME`.
struct Kernel {
  const char* name;
  void (*run)(const void* params);
  size_t params_bytes;
  unsigned most_threads;
};

void run_grid(const Kernel& kernel, const void* params, Index blocks, unsigned threads,
              size_t shared_bytes);

/// Ends the process, for what a GPU would answer with an error, a hang or nonsense.
[[noreturn]] void fault(const char* what);

// The rest is for a running thread.

#pragma GCC visibility push(hidden)
inline Index threadIdx, blockIdx, blockDim, gridDim;

/// One lane's part in an instruction of its warp.
struct Operands {
  std::array<uint32_t, 6> words;
  const void* address;
  std::array<uint32_t, 4> result;
};
using Warp = std::span<Operands, kLanes>;

std::byte* shared_memory();
/// Faults unless these are 16 aligned bytes of it.
void check_shared(const void* address);
void barrier();
/// Lets the other warps run. All lanes must call it.
void yield();
/// Faults if a thread ends without it, since a later kernel could then overtake an earlier one.
void wait_for_earlier_kernels();
Operands& operands();
/// Waits until all lanes have come with the same instruction, which then runs once.
void with_warp(void (*instruction)(Warp));

struct AsyncCopy {
  void land() const { std::memcpy(to, bytes.data(), bytes.size()); }

  void* to;
  std::array<std::byte, 16> bytes;
  size_t group;
};

std::vector<AsyncCopy>& own_copies();
void copy_async(void* to, const void* from, bool reads);
void commit_copies();
void wait_for_copies(size_t pending);

// The instructions, with their operands where the PTX manual has them.

void shuffle(Warp warp);
void multiply_matrices(Warp warp);
void load_matrices(Warp warp);
void load_transposed(Warp warp);
#pragma GCC visibility pop

}  // namespace reprise::emulator
