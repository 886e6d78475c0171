#pragma once

#include <cstddef>
#include <initializer_list>

#include "engine/native/kernels.h"
#include "engine/native/rows.h"
#include "engine/native/thread_pool.h"
#include "model/tensor.h"

namespace reprise::native {

/// A weight matrix, repacked into the panels that one set of kernels reads.
struct Matrix {
  /// Lays out a matrix for `tensor`. A type without kernels of its own is held as Q8_0.
  static Matrix plan(const TensorView& tensor, const Kernels& kernels);

  /// Fills `memory`, which is zeroed and has `bytes()`, from the tensor that was planned.
  /// Throws Error if its file cannot be read.
  void pack(const TensorView& tensor, std::byte* memory, const Kernels& kernels, ThreadPool& pool);

  size_t bytes() const { return panels * panel_bytes; }
  bool quantized() const { return ggml_is_quantized(type); }

  ggml_type type = GGML_TYPE_F32;
  size_t columns = 0;
  size_t panels = 0;
  size_t panel_bytes = 0;
  const std::byte* data = nullptr;
};

bool has_own_kernels(ggml_type type);

struct Product {
  const Matrix& matrix;
  const Rows& output;
};

/// Multiplies the first `tokens` rows of `input` by each matrix, in one parallel loop.
void multiply(const Activations& input, size_t tokens, std::initializer_list<Product> products,
              const Kernels& kernels, ThreadPool& pool);

}  // namespace reprise::native
