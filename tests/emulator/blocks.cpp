#include "blocks.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "guarded_bytes.h"

namespace reprise::emulator {
namespace {

namespace context = boost::context;

constexpr size_t kStackBytes = size_t{64} << 10U;

enum class State : uint8_t { kReady, kWithWarp, kAtBarrier, kYielding, kEnded };

// Lends a fibre a stack that outlives it. A fibre itself must not pass to another thread of the
// host.
struct LentStack {
  boost::context::stack_context allocate() const {
    return {bytes.size(), std::to_address(bytes.end())};
  }
  void deallocate(const boost::context::stack_context& /*stack*/) const {}

  std::span<std::byte> bytes;
};

struct Thread {
  std::optional<GuardedBytes> stack;
  context::fiber fiber;
  State state = State::kEnded;
  void (*instruction)(Warp) = nullptr;
  std::vector<AsyncCopy> copies;
  size_t groups = 0;
  bool has_waited = false;
};

struct Machine {
  std::array<Thread, kMostThreads> threads;
  std::array<Operands, kMostThreads> operands{};
  context::fiber scheduler;
  GuardedBytes all_shared{kMostSharedBytes};
  std::span<std::byte> shared;
  const Kernel* kernel = nullptr;
  const void* params = nullptr;
  bool goes_down = false;
};

// It is never destroyed, since other threads may still use it at exit.
Machine& machine = *new Machine();  // NOLINT(bugprone-throwing-static-initialization)

Thread& own_thread() {
  return machine.threads[threadIdx.x];
}

void pause(State state) {
  own_thread().state = state;
  machine.scheduler = std::move(machine.scheduler).resume();
}

context::fiber run_thread(context::fiber&& scheduler) {
  machine.scheduler = std::move(scheduler);
  own_thread().has_waited = false;
  machine.kernel->run(machine.params);
  if (!own_thread().has_waited) fault("a thread has not waited for earlier kernels");
  if (!own_thread().copies.empty()) fault("a thread has ended with a copy under way");
  own_thread().state = State::kEnded;
  return std::move(machine.scheduler);
}

size_t in_order(size_t index, size_t count) {
  return machine.goes_down ? count - 1 - index : index;
}

// Until each of its lanes is at the barrier, yields or has ended.
void run_warp(size_t first) {
  const auto lanes = std::span(machine.threads).subspan(first, kLanes);
  while (true) {
    size_t waiting = 0;
    for (size_t i = 0; i < kLanes; ++i) {
      const size_t lane = in_order(i, kLanes);
      Thread& thread = lanes[lane];
      if (thread.state == State::kEnded) continue;
      threadIdx.x = first + lane;
      thread.fiber = std::move(thread.fiber).resume();
      waiting += thread.state == State::kWithWarp ? 1 : 0;
    }
    if (waiting == 0) return;
    const auto differs = [&](const Thread& lane) {
      return lane.instruction != lanes[0].instruction;
    };
    if (waiting < kLanes || std::ranges::any_of(lanes, differs))
      fault("not all lanes have come to an instruction of their warp");
    lanes[0].instruction(Warp(&machine.operands[first], kLanes));
  }
}

void run_block() {
  const auto threads = std::span(machine.threads).first(blockDim.x);
  std::ranges::fill(machine.shared, kPoison);
  for (size_t index = 0; Thread& thread : threads) {
    // Stacks that start alike would fight for the same sets of the CPU's cache.
    const size_t size = kStackBytes - (index++ % kLanes * 768);
    if (!thread.stack) thread.stack.emplace(kStackBytes);
    thread.fiber = {std::allocator_arg, LentStack{thread.stack->bytes().first(size)}, run_thread};
    thread.state = State::kReady;
  }
  constexpr size_t kMostRounds = 100'000;
  const size_t warps = threads.size() / kLanes;
  size_t rounds = 0;
  while (std::ranges::any_of(threads,
                             [](const Thread& thread) { return thread.state != State::kEnded; })) {
    for (size_t warp = 0; warp < warps; ++warp) run_warp(in_order(warp, warps) * kLanes);
    if (++rounds > kMostRounds) fault("the threads of a block wait for each other");
    const auto waiting = std::ranges::count(threads, State::kAtBarrier, &Thread::state);
    if (waiting != 0 && waiting != std::ssize(threads))
      fault("not all threads have come to a barrier");
  }
}

}  // namespace

void fault(const char* what) {
  std::fprintf(stderr, "emulated GPU: %s (last kernel %s, block %u %u %u, thread %u)\n", what,
               machine.kernel != nullptr ? machine.kernel->name : "none", blockIdx.x, blockIdx.y,
               blockIdx.z, threadIdx.x);
  std::abort();
}

void run_grid(const Kernel& kernel, const void* params, Index blocks, unsigned threads,
              size_t shared_bytes) {
  machine.kernel = &kernel;
  machine.params = params;
  // A step has an even number of launches as often as not, so a plain change would repeat itself.
  static unsigned bits = 1;
  bits = (bits * 1103515245U) + 12345U;
  machine.goes_down = ((bits >> 16U) & 1U) != 0;
  machine.shared = machine.all_shared.bytes().last((shared_bytes + 15) / 16 * 16);
  gridDim = blocks;
  blockDim = {threads, 1, 1};
  const size_t count = size_t{blocks.x} * blocks.y * blocks.z;
  for (size_t i = 0; i < count; ++i) {
    const auto block = static_cast<unsigned>(in_order(i, count));
    blockIdx = {block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y};
    run_block();
  }
}

std::byte* shared_memory() {
  return machine.shared.data();
}

void check_shared(const void* address) {
  const auto offset = static_cast<size_t>(static_cast<const std::byte*>(address) - shared_memory());
  if (offset % 16 != 0 || offset >= machine.shared.size())
    fault("an address is misaligned, or outside shared memory");
}

void barrier() {
  pause(State::kAtBarrier);
}

void yield() {
  pause(State::kYielding);
}

void wait_for_earlier_kernels() {
  own_thread().has_waited = true;
}

std::vector<AsyncCopy>& own_copies() {
  return own_thread().copies;
}

Operands& operands() {
  return machine.operands[threadIdx.x];
}

void with_warp(void (*instruction)(Warp)) {
  own_thread().instruction = instruction;
  pause(State::kWithWarp);
}

// The old bytes are gone at once, and the new ones come as late as they may.
void copy_async(void* to, const void* from, bool reads) {
  check_shared(to);
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0) fault("the source of a copy is misaligned");
  AsyncCopy& copy = own_thread().copies.emplace_back(AsyncCopy{to, {}, own_thread().groups});
  if (reads) std::memcpy(copy.bytes.data(), from, copy.bytes.size());
  std::fill_n(static_cast<std::byte*>(to), copy.bytes.size(), kPoison);
}

void commit_copies() {
  ++own_thread().groups;
}

void wait_for_copies(size_t pending) {
  Thread& thread = own_thread();
  std::erase_if(thread.copies, [&](const AsyncCopy& copy) {
    if (copy.group + pending >= thread.groups) return false;
    copy.land();
    return true;
  });
}

}  // namespace reprise::emulator
