// The working memory of a step.
#pragma once

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "engine/native/kernels.h"
#include "engine/native/thread_pool.h"

namespace reprise::native {

inline void add(float* target, const float* values, size_t size, float factor = 1) {
  for (size_t i = 0; i < size; ++i) target[i] += factor * values[i];
}

inline float sigmoid(float x) {
  return 1 / (1 + std::exp(-x));
}

inline void scale(std::span<float> values, float factor) {
  for (float& value : values) value *= factor;
}

/// Calls `body(row)` for each row below `count`, in parallel. Neighbouring rows share cache lines
/// in a tile and in a page's keys, so they go to one thread.
template <class Body>
void for_each_in_runs(ThreadPool& pool, size_t count, const Body& body) {
  const size_t run =
      std::clamp(count / (pool.size() * kTileTokens), size_t{1}, size_t{4}) * kTileTokens;
  pool.run(ceil_div(count, run), [&](size_t task, size_t /*thread*/) {
    for (size_t row = task * run; row < std::min((task + 1) * run, count); ++row) body(row);
  });
}

/// A row of floats for each token. Memory is committed as rows are used.
class Rows {
 public:
  Rows(size_t count, size_t size)
      : size_(size),
        stride_(stride_for(size)),
        data_(hwy::AllocateAligned<float>(count * stride_)) {}

  size_t size() const { return size_; }
  Strided from(size_t row, size_t column = 0) const { return {(*this)[row] + column, stride_}; }
  float* operator[](size_t row) const { return data_.get() + (row * stride_); }

 private:
  // A row has room for a whole last panel. An odd number of cache lines spreads the rows over the
  // cache's sets.
  static size_t stride_for(size_t size) { return hwy::RoundUpTo(size, 2 * kMaxLanes) + kMaxLanes; }

  size_t size_;
  size_t stride_;
  hwy::AlignedFreeUniquePtr<float[]> data_;
};

/// The input of matrix products in the form that quantised matrices read. All rows that are read
/// together must have been written with the same `columns`.
class QuantizedRows {
 public:
  QuantizedRows(size_t count, size_t most_columns, const Kernels& kernels)
      : kernels_(&kernels),
        blocks_(hwy::AllocateAligned<ActivationBlock>(hwy::RoundUpTo(count, kTileTokens) *
                                                      ceil_div(most_columns, kBlockColumns))) {}

  void write(size_t row, const float* values, size_t columns) const {
    kernels_->quantize(values, columns, first_block(row, columns));
  }
  void copy(size_t row, const QuantizedRows& source, size_t source_row, size_t columns) const {
    const ActivationBlock* in = source.first_block(source_row, columns);
    ActivationBlock* out = first_block(row, columns);
    for (size_t at = 0; at < columns / kBlockColumns * kTileTokens; at += kTileTokens)
      out[at] = in[at];
  }
  /// `row` is a multiple of `kTileTokens`.
  ActivationBlock* from(size_t row, size_t columns) const {
    return &blocks_[row * (columns / kBlockColumns)];
  }

 private:
  ActivationBlock* first_block(size_t row, size_t columns) const {
    return from(row - (row % kTileTokens), columns) + (row % kTileTokens);
  }

  const Kernels* kernels_;
  hwy::AlignedFreeUniquePtr<ActivationBlock[]> blocks_;
};

}  // namespace reprise::native
