#include "engine/native/matrix.h"

#include "engine/quants/held.h"

#include <algorithm>

namespace reprise::native {

Matrix Matrix::plan(const TensorView& tensor, const Kernels& kernels) {
  Matrix matrix;
  matrix.type = quants::held_type(tensor.type);
  matrix.columns = tensor.columns;
  matrix.panels = ceil_div(tensor.rows, kernels.panel_rows);
  const Packing packing = packing_of(matrix.type);
  matrix.panel_bytes =
      kernels.panel_rows * (matrix.quantized()
                                ? tensor.columns / packing.group_columns() * packing.group_bytes()
                                : tensor.columns * ggml_type_size(matrix.type));
  return matrix;
}

Matrix Matrix::part(size_t index, size_t count) const {
  Matrix rows = *this;
  rows.panels = panels / count;
  rows.data += index * rows.bytes();
  return rows;
}

void multiply(std::span<const Product> products, const Kernels& kernels, ThreadPool& pool) {
  size_t panels = 0;
  bool is_even = true;
  for (const Product& product : products) {
    panels += product.matrix.panels;
    is_even &= product.tokens <= kTileTokens && product.tokens == products.front().tokens;
  }
  // A task is a run of neighbouring panels, which streams from memory faster than scattered ones.
  // With many tokens the time goes into arithmetic, and short runs share it out more evenly.
  const size_t tasks = std::min(panels, pool.size() * (is_even ? 1 : 8));
  pool.run(tasks, [&](size_t task, size_t /*thread*/) {
    const Product* product = products.data();
    size_t passed = 0;
    for (size_t index = panels * task / tasks; index < panels * (task + 1) / tasks; ++index) {
      for (; index - passed >= product->matrix.panels; ++product) passed += product->matrix.panels;
      const size_t panel = index - passed;
      const Matrix& matrix = product->matrix;
      kernels.multiply({
          .type = matrix.type,
          .panel = matrix.data + (panel * matrix.panel_bytes),
          .columns = matrix.columns,
          .tokens = product->tokens,
          .input = product->input.first,
          .input_stride = product->input.stride,
          .blocks = product->blocks,
          .output = product->output.first + (panel * kernels.panel_rows),
          .output_stride = product->output.stride,
      });
    }
  });
}

}  // namespace reprise::native
