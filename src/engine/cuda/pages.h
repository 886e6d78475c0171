#pragma once

#include <cstddef>
#include <vector>

#include "base/page_store.h"
#include "engine/cuda/device.h"
#include "engine/layers/kv_layout.h"

namespace reprise::cuda {

enum class Direction : uint8_t { kFromPages, kToPages };

/// The copies between `bytes` and the part from `offset` of `pages`, taken as one run. Pages that
/// are neighbours in memory are one copy.
std::vector<Copy> copies_of(Direction direction, PageTable pages, size_t page_bytes, size_t offset,
                            std::span<const std::byte> bytes);

/// Pages in the GPU's memory. An id is a page's address there.
///
/// `copy` and `trim` are queued between steps. `download` and `upload` come after those, and do not
/// wait for a step.
class Pages final : public PageStore {
 public:
  Pages(const layers::KvLayout& layout, size_t count);

  PageId page(size_t index) const override;
  void copy(PageId from, PageId to) override;
  void download(PageTable pages, size_t offset, std::span<std::byte> out) const override;
  void upload(PageTable pages, size_t offset, std::span<const std::byte> in) override;
  void trim(PageTable pages, size_t tokens, bool is_block) override;
  std::shared_ptr<std::byte> allocate_host(size_t bytes) const override;

 private:
  Device& device_ = Device::get();
  layers::KvLayout layout_;
  size_t page_bytes_;
  Memory memory_;
};

}  // namespace reprise::cuda
