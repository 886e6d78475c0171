#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/page_store.h"

namespace reprise::testing {

/// Pages that cannot be addressed, like a GPU's: taking an id for a pointer crashes.
class DevicePages final : public PageStore {
 public:
  DevicePages(size_t page_bytes, size_t count) : host_(page_bytes, count) {}

  /// Where a page of this store, or of a `HostPages`, really is.
  static PageId behind(PageId page) {
    return std::bit_cast<PageId>(std::bit_cast<uintptr_t>(page) & ~kNowhere);
  }

  PageId page(size_t index) const override {
    return std::bit_cast<PageId>(std::bit_cast<uintptr_t>(host_.page(index)) | kNowhere);
  }
  void copy(PageId from, PageId to) override {
    check();
    host_.copy(behind(from), behind(to));
  }
  void download(PageTable pages, size_t offset, std::span<std::byte> out) const override {
    const std::scoped_lock lock(downloading);
    // A copy that fails may have been done in part.
    if (is_broken) std::ranges::fill(out, std::byte{1});
    check();
    host_.download(all_behind(pages), offset, out);
    downloaded_bytes += out.size();
  }
  void upload(PageTable pages, size_t offset, std::span<const std::byte> in) override {
    check();
    host_.upload(all_behind(pages), offset, in);
  }
  void trim(PageTable /*pages*/, size_t /*tokens*/, bool /*is_block*/) override { check(); }
  std::shared_ptr<std::byte> allocate_host(size_t bytes) const override {
    if (!can_pin) throw Error("no memory can be pinned");
    return PageStore::allocate_host(bytes);
  }

  /// Its copies and `trim` throw.
  std::atomic<bool> is_broken = false;
  std::atomic<bool> can_pin = true;
  /// While a test holds it, downloads wait.
  mutable std::mutex downloading;
  mutable std::atomic<size_t> downloaded_bytes = 0;

 private:
  static constexpr uintptr_t kNowhere = uintptr_t{1} << 54U;

  void check() const {
    if (is_broken) throw Error("the device has failed");
  }

  static std::vector<PageId> all_behind(PageTable pages) {
    std::vector<PageId> real(pages.size());
    std::ranges::transform(pages, real.begin(), behind);
    return real;
  }

  HostPages host_;
};

}  // namespace reprise::testing
