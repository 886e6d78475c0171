#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>

namespace reprise::emulator {

/// As F16 and as floats, these bytes are not numbers.
constexpr std::byte kPoison{0xFF};

/// Memory that ends where an access crashes.
class GuardedBytes {
 public:
  explicit GuardedBytes(size_t size)
      : mapped_((size + kGuard - 1) / kGuard * kGuard),
        first_(static_cast<std::byte*>(mmap(nullptr, mapped_ + (2 * kGuard), PROT_NONE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    if (first_ == MAP_FAILED) throw std::bad_alloc();
    bytes_ = {first_ + kGuard + mapped_ - ((size + 15) / 16 * 16), size};
    set_accessible(true);
    // A whole pool of pages would take long.
    std::ranges::fill(bytes_.first(std::min(size, size_t{4} << 20U)), kPoison);
  }
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;
  ~GuardedBytes() { munmap(first_, mapped_ + (2 * kGuard)); }

  std::span<std::byte> bytes() const { return bytes_; }
  void set_accessible(bool is_accessible) const {
    mprotect(first_ + kGuard, mapped_, is_accessible ? PROT_READ | PROT_WRITE : PROT_NONE);
  }

 private:
  static constexpr size_t kGuard = size_t{64} << 10U;

  size_t mapped_;
  std::byte* first_;
  std::span<std::byte> bytes_;
};

}  // namespace reprise::emulator
