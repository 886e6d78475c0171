#include "engine/cuda/pages.h"

#include <algorithm>
#include <utility>

#include "engine/cuda/params.h"

namespace reprise::cuda {

std::vector<Copy> copies_of(Direction direction, PageTable pages, size_t page_bytes, size_t offset,
                            std::span<const std::byte> bytes) {
  std::vector<Copy> copies;
  const std::byte* after = nullptr;
  for_each_stored_part(pages, page_bytes, offset, bytes, [&](std::byte* stored, auto part) {
    if (std::exchange(after, stored + part.size()) == stored) {
      copies.back().bytes += part.size();
    } else if (direction == Direction::kToPages) {
      copies.push_back({stored, part.data(), part.size()});
    } else {
      copies.push_back({const_cast<std::byte*>(part.data()), stored, part.size()});
    }
  });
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
  for (size_t index = 0; PageId page : pages) {
    const size_t heads = group.heads_in_page(index++);
    if (tokens >= kPageTokens && (group.is_sparse() || heads * group.head_bytes() == page_bytes_))
      continue;
    device_.launch(
        {"trim_page", {ceil_div(page_bytes_, 16 * kThreads)}, kThreads},
        TrimParams{reinterpret_cast<Page>(page), static_cast<int>(page_bytes_),
                   static_cast<int>(heads * group.parts()), static_cast<int>(group.head_size),
                   static_cast<int>(tokens), group.is_sparse() ? 1 : 0});
    device_.order_transfers();
  }
}

std::shared_ptr<std::byte> Pages::allocate_host(size_t bytes) const {
  return device_.allocate_pinned(bytes);
}

}  // namespace reprise::cuda
