#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "base/files.h"
#include "base/tokens.h"

namespace reprise {

/// For pages whose ids are their addresses, as one run from which `bytes` stand at `offset`. Calls
/// `body(stored, part)` for each part of `bytes` that lies in one page.
template <class Byte, class Body>
void for_each_stored_part(PageTable pages, size_t page_bytes, size_t offset, std::span<Byte> bytes,
                          const Body& body) {
  while (!bytes.empty()) {
    const size_t within = offset % page_bytes;
    const size_t size = std::min(bytes.size(), page_bytes - within);
    body(reinterpret_cast<std::byte*>(pages[offset / page_bytes]) + within, bytes.first(size));
    bytes = bytes.subspan(size);
    offset += size;
  }
}

/// The memory of a fixed number of equal pages, wherever an engine wants them. Different pages may
/// be used from different threads.
class PageStore {
 public:
  PageStore() = default;
  PageStore(const PageStore&) = delete;
  PageStore& operator=(const PageStore&) = delete;
  virtual ~PageStore() = default;

  virtual PageId page(size_t index) const = 0;
  virtual void copy(PageId from, PageId to) = 0;
  /// These two take `pages` as one run of bytes, and copy the part that starts at `offset`.
  virtual void download(PageTable pages, size_t offset, std::span<std::byte> out) const = 0;
  virtual void upload(PageTable pages, size_t offset, std::span<const std::byte> in) = 0;
  /// Zeroes all that a page, or a block of a window, holds beside the state of its first `tokens`.
  /// Those bytes are left from other text, which must not reach the disk or Valkey with it.
  virtual void trim(PageTable /*pages*/, size_t /*tokens*/, bool /*is_block*/) {}
  /// Gets a page that has never been used ready for that. It may change its bytes.
  virtual void prepare(PageId /*page*/) {}
  /// Main memory that `download` and `upload` reach at their best speed: for a GPU, pinned memory.
  /// It may take long, so it is not for the cache's thread. Throws Error if there is none.
  virtual std::shared_ptr<std::byte> allocate_host(size_t bytes) const {
    return reserve_memory(bytes);
  }
};

/// Pages in main memory, which is committed as they are first used.
class HostPages : public PageStore {
 public:
  HostPages(size_t page_bytes, size_t count)
      : page_bytes_(page_bytes), memory_(reserve_memory(page_bytes * count)) {}

  /// Of a page of any `HostPages`.
  static std::byte* address(PageId page) { return reinterpret_cast<std::byte*>(page); }
  /// As `download` and `upload`, for those who have only such pages and their size.
  static void read(PageTable pages, size_t page_bytes, size_t offset, std::span<std::byte> out);
  static void write(PageTable pages, size_t page_bytes, size_t offset,
                    std::span<const std::byte> in);

  PageId page(size_t index) const override {
    return reinterpret_cast<PageId>(memory_.get() + (index * page_bytes_));
  }
  void copy(PageId from, PageId to) override;
  void download(PageTable pages, size_t offset, std::span<std::byte> out) const override {
    read(pages, page_bytes_, offset, out);
  }
  void upload(PageTable pages, size_t offset, std::span<const std::byte> in) override {
    write(pages, page_bytes_, offset, in);
  }
  void prepare(PageId page) override;

 private:
  size_t page_bytes_;
  Mapping memory_;
};

}  // namespace reprise
