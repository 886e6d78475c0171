#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "base/page_store.h"

namespace reprise {

/// Hands out the pages of a store. A freed page is used again before a new one.
class PagePool {
 public:
  PagePool(std::shared_ptr<PageStore> store, size_t capacity)
      : store_(std::move(store)), capacity_(capacity) {}

  PageStore& store() const { return *store_; }
  size_t capacity() const { return capacity_; }
  size_t used() const { return touched_ - freed_.size(); }
  size_t free_pages() const { return capacity_ - used(); }

  /// How many pages have been handed out so far.
  size_t allocations() const { return allocations_; }

  /// Leased pages are those that no eviction can free.
  void lease(size_t pages) { leased_ += pages; }
  void end_lease(size_t pages) { leased_ -= pages; }
  size_t available_pages() const { return capacity_ - leased_; }

  /// Prepares one more page, unless `ready` free ones are prepared or used before. Returns whether
  /// it did.
  bool prepare_one(size_t ready) {
    prepared_ = std::max(prepared_, touched_);
    if (prepared_ == capacity_ || prepared_ - used() >= ready) return false;
    store_->prepare(store_->page(prepared_++));
    return true;
  }

  /// There must be a free page.
  PageId allocate() {
    ++allocations_;
    if (freed_.empty()) return store_->page(touched_++);
    PageId page = freed_.back();
    freed_.pop_back();
    return page;
  }

  /// Leaves the page's bytes as they are.
  void free(PageId page) { freed_.push_back(page); }

 private:
  std::shared_ptr<PageStore> store_;
  size_t capacity_;
  size_t touched_ = 0;
  size_t prepared_ = 0;
  size_t leased_ = 0;
  size_t allocations_ = 0;
  std::vector<PageId> freed_;
};

}  // namespace reprise
