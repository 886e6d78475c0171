// The working memory of a step.
#pragma once

#include <hwy/aligned_allocator.h>

#include <cstddef>

#include "engine/native/kernels.h"

namespace reprise::native {

inline void add(float* target, const float* values, size_t size) {
  for (size_t i = 0; i < size; ++i) target[i] += values[i];
}

/// A row of floats for each token. Memory is committed as rows are used.
class Rows {
 public:
  Rows(size_t count, size_t size)
      : size_(size),
        stride_(stride_for(size)),
        data_(hwy::AllocateAligned<float>(count * stride_)) {}

  size_t size() const { return size_; }
  size_t stride() const { return stride_; }
  float* operator[](size_t row) const { return data_.get() + (row * stride_); }

 private:
  // A row has room for a whole last panel. An odd number of cache lines spreads the rows over the
  // cache's sets.
  static size_t stride_for(size_t size) { return hwy::RoundUpTo(size, 2 * kMaxLanes) + kMaxLanes; }

  size_t size_;
  size_t stride_;
  hwy::AlignedFreeUniquePtr<float[]> data_;
};

/// The input of matrix products: floats, and a quantised copy where a matrix needs one.
class Activations {
 public:
  Activations(size_t count, size_t size, bool quantized, const Kernels& kernels)
      : kernels_(kernels),
        rows_(count, size),
        blocks_per_row_(quantized ? size / kBlockColumns : 0) {
    if (blocks_per_row_ == 0) return;
    blocks_ =
        hwy::AllocateAligned<ActivationBlock>(hwy::RoundUpTo(count, kTileTokens) * blocks_per_row_);
  }

  const Rows& rows() const { return rows_; }
  const ActivationBlock* blocks() const { return blocks_.get(); }
  float* operator[](size_t row) const { return rows_[row]; }

  /// Call when a row has been written.
  void finish(size_t row) const {
    if (blocks_per_row_ == 0) return;
    const size_t lane = row % kTileTokens;
    kernels_.quantize(rows_[row], blocks_per_row_ * kBlockColumns,
                      &blocks_[((row - lane) * blocks_per_row_) + lane]);
  }

 private:
  const Kernels& kernels_;
  Rows rows_;
  size_t blocks_per_row_;
  hwy::AlignedFreeUniquePtr<ActivationBlock[]> blocks_;
};

}  // namespace reprise::native
