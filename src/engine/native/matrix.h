#pragma once

#include <cstddef>
#include <span>

#include "engine/native/kernels.h"
#include "engine/native/thread_pool.h"
#include "model/tensor.h"

namespace reprise::native {

/// A weight matrix, repacked into the panels that one set of kernels reads.
struct Matrix {
  /// Lays out a matrix for `tensor`. A type without kernels of its own is held as Q8_0.
  static Matrix plan(const TensorView& tensor, const Kernels& kernels);

  /// One of `count` equal runs of rows, each of whole panels.
  Matrix part(size_t index, size_t count) const;

  size_t bytes() const { return panels * panel_bytes; }
  bool quantized() const { return ggml_is_quantized(type); }

  ggml_type type = GGML_TYPE_F32;
  size_t columns = 0;
  size_t panels = 0;
  size_t panel_bytes = 0;
  const std::byte* data = nullptr;
};

struct Product {
  Matrix matrix;
  size_t tokens;
  /// A float matrix reads `input`, and a quantised one `blocks`.
  Strided input;
  const ActivationBlock* blocks;
  /// Its rows have room for a whole last panel.
  Strided output;
};

/// Computes all in one parallel loop.
void multiply(std::span<const Product> products, const Kernels& kernels, ThreadPool& pool);

}  // namespace reprise::native
