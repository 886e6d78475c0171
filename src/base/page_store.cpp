#include "base/page_store.h"

#include <algorithm>
#include <cstring>

namespace reprise {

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
