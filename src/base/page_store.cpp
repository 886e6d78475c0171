#include "base/page_store.h"

#include <algorithm>
#include <cstring>

namespace reprise {
namespace {

// Calls `body(stored, part)` for each part of `bytes` that lies in one page.
template <class Byte, class Body>
void for_each_stored_part(PageTable pages, size_t page_bytes, size_t offset, std::span<Byte> bytes,
                          const Body& body) {
  while (!bytes.empty()) {
    const size_t within = offset % page_bytes;
    const size_t size = std::min(bytes.size(), page_bytes - within);
    body(HostPages::address(pages[offset / page_bytes]) + within, bytes.first(size));
    bytes = bytes.subspan(size);
    offset += size;
  }
}

}  // namespace

void HostPages::read(PageTable pages, size_t page_bytes, size_t offset, std::span<std::byte> out) {
  for_each_stored_part(pages, page_bytes, offset, out, [](const std::byte* stored, auto part) {
    std::copy_n(stored, part.size(), part.data());
  });
}

void HostPages::write(PageTable pages, size_t page_bytes, size_t offset,
                      std::span<const std::byte> in) {
  for_each_stored_part(pages, page_bytes, offset, in,
                       [](std::byte* stored, auto part) { std::ranges::copy(part, stored); });
}

void HostPages::copy(PageId from, PageId to) {
  std::memcpy(address(to), address(from), page_bytes_);
}

void HostPages::prepare(PageId page) {
  std::memset(address(page), 0, page_bytes_);
}

}  // namespace reprise
