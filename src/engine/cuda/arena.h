#pragma once

#include <cstddef>
#include <vector>

#include "base/tokens.h"
#include "engine/cuda/device.h"

namespace reprise::cuda {

constexpr size_t round_up(size_t value, size_t unit) {
  return ceil_div(value, unit) * unit;
}

/// Owns memory for as long as an engine runs. Without a device it hands out null and only counts,
/// so the code that allocates is also the code that plans.
class Arena {
 public:
  explicit Arena(Device* device = nullptr) : device_(device) {}

  template <class Item>
  Item* take(size_t count) {
    // The driver maps large allocations in units of this.
    constexpr size_t kUnit = size_t{2} << 20U;
    const size_t bytes = count * sizeof(Item);
    device_bytes_ += bytes > kUnit / 2 ? round_up(bytes, kUnit) : bytes;
    if (device_ == nullptr) return nullptr;
    return reinterpret_cast<Item*>(owned_.emplace_back(device_->allocate(bytes)).get());
  }

  std::byte* take_pinned(size_t bytes) {
    pinned_bytes_ += bytes;
    return device_ == nullptr ? nullptr
                              : owned_.emplace_back(device_->allocate_pinned(bytes)).get();
  }

  size_t device_bytes() const { return device_bytes_; }
  size_t pinned_bytes() const { return pinned_bytes_; }

 private:
  Device* device_;
  size_t device_bytes_ = 0;
  size_t pinned_bytes_ = 0;
  std::vector<Memory> owned_;
};

}  // namespace reprise::cuda
