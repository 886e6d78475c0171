#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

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
  void copy(PageId from, PageId to) override { host_.copy(behind(from), behind(to)); }
  void download(PageTable pages, size_t offset, std::span<std::byte> out) const override {
    host_.download(all_behind(pages), offset, out);
  }
  void upload(PageTable pages, size_t offset, std::span<const std::byte> in) override {
    host_.upload(all_behind(pages), offset, in);
  }

 private:
  static constexpr uintptr_t kNowhere = uintptr_t{1} << 54U;

  static std::vector<PageId> all_behind(PageTable pages) {
    std::vector<PageId> real(pages.size());
    std::ranges::transform(pages, real.begin(), behind);
    return real;
  }

  HostPages host_;
};

}  // namespace reprise::testing
