#pragma once

#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/page_store.h"
#include "base/workers.h"

namespace reprise::host {

/// Pages in the main memory that a device copies to and from at its best speed. Pinning memory is
/// slow, so a thread of its own takes it in slabs, from the first page on. Safe to use from any
/// thread.
class Slabs final : public PageStore {
 public:
  Slabs(std::shared_ptr<const PageStore> device, size_t page_bytes, size_t count);
  ~Slabs() override;

  /// Has the memory of the first `pages` taken, and does not wait for that.
  void grow_to(size_t pages);
  /// Waits until the page has memory, which `grow_to` must have asked for.
  std::span<std::byte> bytes_of(PageId page) const;

  PageId page(size_t index) const override;
  void copy(PageId from, PageId to) override;
  void download(PageTable pages, size_t offset, std::span<std::byte> out) const override;
  void upload(PageTable pages, size_t offset, std::span<const std::byte> in) override;

 private:
  std::vector<PageId> addresses_of(PageTable pages) const;
  void add_slab(size_t first_page);

  std::shared_ptr<const PageStore> device_;
  size_t page_bytes_;
  size_t count_;
  size_t slab_pages_;
  Mapping unpinned_;  // For the slabs that cannot be pinned. Otherwise it is never committed.
  bool pins_ = true;  // For `allocator_` alone.

  mutable std::mutex mutex_;
  mutable std::condition_variable grown_;
  std::vector<std::shared_ptr<std::byte>> slabs_;
  size_t asked_pages_ = 0;
  bool is_stopping_ = false;
  Workers allocator_{1};  // Last, and so the first to end.
};

}  // namespace reprise::host
