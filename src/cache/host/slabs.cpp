#include "cache/host/slabs.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/error.h"

namespace reprise::host {
namespace {

// A driver may hold up other calls while it pins, so no call takes much.
constexpr size_t kSlabBytes = size_t{128} << 20U;

}  // namespace

Slabs::Slabs(std::shared_ptr<const PageStore> device, size_t page_bytes, size_t count)
    : device_(std::move(device)),
      page_bytes_(page_bytes),
      count_(count),
      slab_pages_(ceil_div(kSlabBytes, page_bytes)),
      unpinned_(reserve_memory(count * page_bytes)) {}

Slabs::~Slabs() {
  const std::scoped_lock lock(mutex_);
  is_stopping_ = true;
}

void Slabs::grow_to(size_t pages) {
  const std::scoped_lock lock(mutex_);
  for (; asked_pages_ < std::min(pages, count_); asked_pages_ += slab_pages_)
    allocator_.post([this, first = asked_pages_] { add_slab(first); });
}

void Slabs::add_slab(size_t first_page) {
  if (const std::scoped_lock lock(mutex_); is_stopping_) return;
  std::shared_ptr<std::byte> slab;
  try {
    if (pins_)
      slab = device_->allocate_host(std::min(slab_pages_, count_ - first_page) * page_bytes_);
  } catch (const Error& error) {
    pins_ = false;
    spdlog::warn("ram: {}; the rest of --cache-ram is not pinned, and so slower to copy",
                 error.what());
  }
  if (!slab) slab = {unpinned_.get() + (first_page * page_bytes_), [](std::byte*) {}};
  const std::scoped_lock lock(mutex_);
  slabs_.push_back(std::move(slab));
  grown_.notify_all();
}

// An id is a number and no address, so a page can be handed out before it has memory.
PageId Slabs::page(size_t index) const {
  return std::bit_cast<PageId>(uintptr_t{index + 1});
}

std::span<std::byte> Slabs::bytes_of(PageId page) const {
  const size_t index = std::bit_cast<uintptr_t>(page) - 1;
  std::unique_lock lock(mutex_);
  grown_.wait(lock, [&] { return index / slab_pages_ < slabs_.size(); });
  return {slabs_[index / slab_pages_].get() + (index % slab_pages_ * page_bytes_), page_bytes_};
}

void Slabs::copy(PageId from, PageId to) {
  std::ranges::copy(bytes_of(from), bytes_of(to).begin());
}

void Slabs::download(PageTable pages, size_t offset, std::span<std::byte> out) const {
  HostPages::read(addresses_of(pages), page_bytes_, offset, out);
}

void Slabs::upload(PageTable pages, size_t offset, std::span<const std::byte> in) {
  HostPages::write(addresses_of(pages), page_bytes_, offset, in);
}

// As `HostPages` names them.
std::vector<PageId> Slabs::addresses_of(PageTable pages) const {
  std::vector<PageId> addresses(pages.size());
  std::ranges::transform(pages, addresses.begin(), [this](PageId id) {
    return reinterpret_cast<PageId>(bytes_of(id).data());
  });
  return addresses;
}

}  // namespace reprise::host
