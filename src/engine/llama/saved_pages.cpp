#include "engine/llama/saved_pages.h"

#include <algorithm>
#include <cstring>

namespace reprise::llama {

State SavedPages::state_in(PageId page, size_t bytes) {
  uint64_t size = 0;
  std::memcpy(&size, address(page), kSizeBytes);
  return {reinterpret_cast<const uint8_t*>(address(page)) + kSizeBytes,
          std::min<size_t>(size, bytes - kSizeBytes)};
}

uint8_t* SavedPages::start_state(PageId page, size_t size) {
  const uint64_t stored = size;
  std::memcpy(address(page), &stored, kSizeBytes);
  return reinterpret_cast<uint8_t*>(address(page)) + kSizeBytes;
}

void SavedPages::copy(PageId from, PageId to) {
  copier_.post(1, [this, from, to](size_t) { HostPages::copy(from, to); });
}

void SavedPages::download(PageTable pages, size_t offset, std::span<std::byte> out) const {
  copier_.drain();
  HostPages::download(pages, offset, out);
}

void SavedPages::upload(PageTable pages, size_t offset, std::span<const std::byte> in) {
  copier_.drain();
  HostPages::upload(pages, offset, in);
}

void SavedPages::trim(PageTable pages, size_t /*tokens*/, bool /*is_block*/) {
  copier_.post(1, [bytes = page_bytes_, page = pages.front()](size_t) {
    std::fill(address(page) + kSizeBytes + state_in(page, bytes).size(), address(page) + bytes,
              std::byte());
  });
}

}  // namespace reprise::llama
