#include "engine/native/matrix.h"

#include <algorithm>
#include <vector>

namespace reprise::native {
namespace {

ggml_type held_type(ggml_type type) {
  return has_own_kernels(type) ? type : GGML_TYPE_Q8_0;
}

}  // namespace

bool has_own_kernels(ggml_type type) {
  return !ggml_is_quantized(type) || packing_of(type).bits > 0;
}

Matrix Matrix::plan(const TensorView& tensor, const Kernels& kernels) {
  Matrix matrix;
  matrix.type = held_type(tensor.type);
  matrix.columns = tensor.columns;
  matrix.panels = ceil_div(tensor.rows, kernels.panel_rows);
  const Packing packing = packing_of(matrix.type);
  matrix.panel_bytes =
      kernels.panel_rows * (matrix.quantized()
                                ? tensor.columns / packing.group_columns() * packing.group_bytes()
                                : tensor.columns * ggml_type_size(matrix.type));
  return matrix;
}

void Matrix::pack(const TensorView& tensor, std::byte* memory, const Kernels& kernels,
                  ThreadPool& pool) {
  data = memory;
  pool.run(panels, [&](size_t panel, size_t /*thread*/) {
    std::vector<float> decoded(type == tensor.type ? 0 : columns);
    std::vector<std::byte> encoded(decoded.size() * 2);
    const size_t first = panel * kernels.panel_rows;
    for (size_t row = first; row < std::min(first + kernels.panel_rows, tensor.rows); ++row) {
      const std::byte* source = tensor.row(row);
      if (type != tensor.type) {
        tensor.read_row(row, decoded.data());
        ggml_get_type_traits(type)->from_float_ref(decoded.data(), encoded.data(),
                                                   std::ssize(decoded));
        source = encoded.data();
      }
      pack_row(type, source, columns, memory + (panel * panel_bytes), row - first,
               kernels.panel_rows, kernels.q8_flip);
    }
  });
}

void multiply(const Activations& input, size_t tokens, std::initializer_list<Product> products,
              const Kernels& kernels, ThreadPool& pool) {
  size_t panels = 0;
  for (const Product& product : products) panels += product.matrix.panels;
  // A task is a run of neighbouring panels, which streams from memory faster than scattered ones.
  // With many tokens the time goes into arithmetic, and short runs share it out more evenly.
  const size_t tasks = std::min(panels, pool.size() * (tokens <= kTileTokens ? 1 : 8));
  pool.run(tasks, [&](size_t task, size_t /*thread*/) {
    for (size_t index = panels * task / tasks; index < panels * (task + 1) / tasks; ++index) {
      const Product* product = products.begin();
      size_t panel = index;
      for (; panel >= product->matrix.panels; ++product) panel -= product->matrix.panels;
      const Matrix& matrix = product->matrix;
      kernels.multiply({
          .type = matrix.type,
          .panel = matrix.data + (panel * matrix.panel_bytes),
          .columns = matrix.columns,
          .tokens = tokens,
          .input = input[0],
          .input_stride = input.rows().stride(),
          .blocks = input.blocks(),
          .output = product->output[0] + (panel * kernels.panel_rows),
          .output_stride = product->output.stride(),
      });
    }
  });
}

}  // namespace reprise::native
