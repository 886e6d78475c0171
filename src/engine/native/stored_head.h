#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/native/kernels.h"

namespace reprise::native {

enum class Part : uint8_t { kKey, kValue };

/// One token's key or value for one head, where it lies in its page. Those of different tokens may
/// be written in parallel.
class StoredHead {
 public:
  StoredHead(const KvGroup& layout, const PagePlace& place, size_t layer, size_t kv_head,
             Part part);

  void write(const float* numbers, const Kernels& kernels) const;
  void read(float* numbers, const Kernels& kernels) const;
  /// Copies the stored numbers, so nothing is rounded again.
  void copy_from(const StoredHead& source) const;

 private:
  /// Calls `body(dimension, number)` with a reference to each stored number.
  template <class Number, class Body>
  void for_each(const Body& body) const;
  template <class Number>
  void copy_numbers(const StoredHead& source) const;
  /// Only integer pages have one.
  float& scale() const;

  ggml_type type_;
  bool is_rotated_;
  size_t size_;
  size_t column_;
  std::byte* part_;
  // In numbers: where the first dimension is, the second after it, and the third after the first.
  size_t first_;
  size_t odd_step_;
  size_t pair_step_;
};

}  // namespace reprise::native
