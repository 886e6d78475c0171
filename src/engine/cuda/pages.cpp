#include "engine/cuda/pages.h"

#include <algorithm>
#include <utility>

#include "engine/cuda/params.h"

namespace reprise::cuda {

std::vector<Copy> copies_of(Direction direction, PageTable pages, size_t page_bytes, size_t offset,
                            std::span<const std::byte> bytes) {
  std::vector<Copy> copies;
  for (const std::byte* after = nullptr; !bytes.empty();) {
    const size_t size = std::min(bytes.size(), page_bytes - (offset % page_bytes));
    std::byte* in_page =
        reinterpret_cast<std::byte*>(pages[offset / page_bytes]) + (offset % page_bytes);
    if (std::exchange(after, in_page + size) == in_page) {
      copies.back().bytes += size;
    } else if (direction == Direction::kToPages) {
      copies.push_back({in_page, bytes.data(), size});
    } else {
      copies.push_back({const_cast<std::byte*>(bytes.data()), in_page, size});
    }
    offset += size;
    bytes = bytes.subspan(size);
  }
  return copies;
}

Pages::Pages(const layers::KvLayout& layout, size_t count)
    : layout_(layout),
      page_bytes_(layout.page().bytes),
      memory_(device_.allocate(count * page_bytes_)) {}

PageId Pages::page(size_t index) const {
  return reinterpret_cast<PageId>(memory_.get() + (index * page_bytes_));
}

void Pages::copy(PageId from, PageId to) {
  device_.copy({to, from, page_bytes_});
  device_.order_transfers();
}

void Pages::download(PageTable pages, size_t offset, std::span<std::byte> out) const {
  device_.transfer(copies_of(Direction::kFromPages, pages, page_bytes_, offset, out));
}

void Pages::upload(PageTable pages, size_t offset, std::span<const std::byte> in) {
  device_.transfer(copies_of(Direction::kToPages, pages, page_bytes_, offset, in));
}

void Pages::trim(PageTable pages, size_t tokens, bool is_block) {
  constexpr size_t kThreads = 256;
  const layers::KvGroup& group = is_block ? layout_.sliding : layout_.full;
  size_t heads_left = group.layers * group.kv_heads;
  for (PageId page : pages) {
    const size_t heads = std::min(heads_left, group.page_heads());
    heads_left -= heads;
    if (tokens >= kPageTokens && heads * group.head_bytes() == page_bytes_) continue;
    device_.launch({"trim_page", {ceil_div(page_bytes_, 16 * kThreads)}, kThreads},
                   TrimParams{reinterpret_cast<Page>(page), static_cast<int>(page_bytes_),
                              static_cast<int>(heads), static_cast<int>(group.head_size),
                              static_cast<int>(tokens)});
    device_.order_transfers();
  }
}

std::shared_ptr<std::byte> Pages::allocate_host(size_t bytes) const {
  return device_.allocate_pinned(bytes);
}

}  // namespace reprise::cuda
