#include "base/guarded_mapping.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <functional>
#include <mutex>
#include <system_error>

#include "base/error.h"
#include "base/tokens.h"

namespace reprise {
namespace {

// The signal handler reads these, so they are atomics in an array that never moves. A free guard
// has no `start`.
struct Guard {
  std::atomic<std::byte*> start = nullptr;
  std::atomic<size_t> size = 0;
  std::atomic<bool> has_faulted = false;
};
std::array<Guard, 256> guards;
struct sigaction earlier_action;

bool replace_with_zeros(const std::byte* address) {
  for (Guard& guard : guards) {
    std::byte* start = guard.start;
    const size_t size = guard.size;
    if (start == nullptr || std::less()(address, start) || !std::less()(address, start + size))
      continue;
    guard.has_faulted = true;
    return mmap(start, size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == start;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  if (replace_with_zeros(static_cast<const std::byte*>(info->si_addr))) return;
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(number, info, context);
    return;
  }
  sigaction(number, &earlier_action, nullptr);
  raise(number);
}

size_t take_guard(std::byte* start, size_t size) {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_action);
  });
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  for (size_t index = 0; index < guards.size(); ++index) {
    if (guards[index].start != nullptr) continue;
    guards[index].has_faulted = false;
    guards[index].size = size;
    guards[index].start = start;
    return index;
  }
  throw Error("cannot map more than {} files at once", guards.size());
}

}  // namespace

GuardedMapping::GuardedMapping(int descriptor, size_t size) : data_(nullptr, Unmap{size}) {
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED)
    throw Error("cannot map a file: {}", std::generic_category().message(errno));
  data_.reset(static_cast<std::byte*>(address));
#ifdef MADV_HUGEPAGE
  madvise(address, size, MADV_HUGEPAGE);
#endif
  guard_ = take_guard(data_.get(), size);
}

GuardedMapping::~GuardedMapping() {
  guards[guard_].start = nullptr;
}

bool GuardedMapping::has_faulted() const {
  return guards[guard_].has_faulted;
}

void GuardedMapping::expect_sparse_reads(size_t offset) const {
  constexpr size_t kHugePage = size_t{2} << 20U;
  const size_t first = ceil_div(offset, kHugePage) * kHugePage;
  if (first >= bytes().size()) return;
  const auto advise = [&](int advice) {
    madvise(data_.get() + first, bytes().size() - first, advice);
  };
#ifdef MADV_NOHUGEPAGE
  advise(MADV_NOHUGEPAGE);
#endif
  advise(MADV_RANDOM);
  advise(MADV_DONTNEED);
}

}  // namespace reprise
