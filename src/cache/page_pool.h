#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <vector>

#include "base/files.h"

namespace reprise {

/// A fixed number of equal pages. Memory is committed when a page is first used, and a freed page
/// is used again before a new one.
class PagePool {
 public:
  PagePool(size_t page_bytes, size_t capacity)
      : page_bytes_(page_bytes),
        capacity_(capacity),
        memory_(reserve_memory(page_bytes * capacity)) {}

  size_t capacity() const { return capacity_; }
  size_t used() const { return touched_ - freed_.size(); }
  size_t free_pages() const { return capacity_ - used(); }

  /// Leased pages are those that no eviction can free.
  void lease(size_t pages) { leased_ += pages; }
  void end_lease(size_t pages) { leased_ -= pages; }
  size_t available_pages() const { return capacity_ - leased_; }

  /// Commits the memory of the first pages now. None may have been used yet.
  void prepare(size_t bytes) {
    std::memset(memory_.get(), 0, std::min(bytes, page_bytes_ * capacity_));
  }

  /// There must be a free page.
  std::byte* allocate() {
    if (freed_.empty()) return memory_.get() + (touched_++ * page_bytes_);
    std::byte* page = freed_.back();
    freed_.pop_back();
    return page;
  }

  /// Leaves the page's bytes as they are.
  void free(std::byte* page) { freed_.push_back(page); }

 private:
  size_t page_bytes_;
  size_t capacity_;
  Mapping memory_;
  size_t touched_ = 0;
  size_t leased_ = 0;
  std::vector<std::byte*> freed_;
};

}  // namespace reprise
