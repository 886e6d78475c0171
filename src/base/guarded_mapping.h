#pragma once

#include <cstddef>
#include <span>

#include "base/files.h"

namespace reprise {

/// A file mapped read-only for long, which may be truncated or become unreadable meanwhile.
///
/// A read that would end the process with SIGBUS turns the whole mapping into zeros instead. So a
/// reader must ask `has_faulted` before it trusts what it has read. The first such mapping installs
/// a handler for SIGBUS, which leaves all other faults to the handler before it.
class GuardedMapping {
 public:
  /// Throws Error.
  GuardedMapping(int descriptor, size_t size);
  GuardedMapping(const GuardedMapping&) = delete;
  GuardedMapping& operator=(const GuardedMapping&) = delete;
  ~GuardedMapping();

  std::span<const std::byte> bytes() const { return {data_.get(), data_.get_deleter().size}; }
  bool has_faulted() const;

  /// Says that the bytes from `offset` on are read only here and there from now on, so that the
  /// process holds no more of them than it touches.
  void expect_sparse_reads(size_t offset) const;

 private:
  Mapping data_;
  size_t guard_ = 0;
};

}  // namespace reprise
