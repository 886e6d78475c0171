#include "engine/native/matrix.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace reprise::native {
namespace {

constexpr size_t kScaleBytes = 2;

ggml_type held_type(ggml_type type) {
  return has_own_kernels(type) ? type : GGML_TYPE_Q8_0;
}

// Copies `count` items of one row to every `rows`th place of a panel.
template <class Item>
void scatter(const std::byte* from, size_t count, std::byte* to, size_t rows, Item flip = 0) {
  for (size_t i = 0; i < count; ++i) {
    Item item = 0;
    std::memcpy(&item, from + (i * sizeof item), sizeof item);
    item ^= flip;
    std::memcpy(to + (i * rows * sizeof item), &item, sizeof item);
  }
}

void pack_row(ggml_type type, const std::byte* row, size_t columns, std::byte* panel, size_t lane,
              const Kernels& kernels) {
  const size_t rows = kernels.panel_rows;
  const size_t size = ggml_type_size(type);
  if (type == GGML_TYPE_F32) {
    scatter<uint32_t>(row, columns, panel + (lane * size), rows);
  } else if (!ggml_is_quantized(type)) {
    scatter<uint16_t>(row, columns, panel + (lane * size), rows);
  } else {
    const uint32_t flip = type == GGML_TYPE_Q8_0 ? kernels.q8_flip * 0x01010101U : 0;
    for (size_t b = 0; b < columns / kBlockColumns; ++b, row += size, panel += rows * size) {
      std::memcpy(panel + (lane * kScaleBytes), row, kScaleBytes);
      scatter<uint32_t>(row + kScaleBytes, (size - kScaleBytes) / 4,
                        panel + (rows * kScaleBytes) + (lane * 4), rows, flip);
    }
  }
}

}  // namespace

bool has_own_kernels(ggml_type type) {
  return !ggml_is_quantized(type) || type == GGML_TYPE_Q8_0 || type == GGML_TYPE_Q4_0;
}

Matrix Matrix::plan(const TensorView& tensor, const Kernels& kernels) {
  Matrix matrix;
  const ggml_type held = held_type(tensor.type);
  // clang-format off
  switch (held) {
    case GGML_TYPE_F32: matrix.type = WeightType::kF32; break;
    case GGML_TYPE_F16: matrix.type = WeightType::kF16; break;
    case GGML_TYPE_BF16: matrix.type = WeightType::kBF16; break;
    case GGML_TYPE_Q4_0: matrix.type = WeightType::kQ4; break;
    default: matrix.type = WeightType::kQ8;
  }
  // clang-format on
  matrix.columns = tensor.columns;
  matrix.panels = ceil_div(tensor.rows, kernels.panel_rows);
  matrix.panel_bytes =
      kernels.panel_rows * ggml_row_size(held, static_cast<int64_t>(tensor.columns));
  return matrix;
}

void Matrix::pack(const TensorView& tensor, std::byte* memory, const Kernels& kernels,
                  ThreadPool& pool) {
  data = memory;
  const ggml_type held = held_type(tensor.type);
  pool.run(panels, [&](size_t panel, size_t /*thread*/) {
    std::vector<float> decoded(held == tensor.type ? 0 : columns);
    std::vector<std::byte> encoded(decoded.size() * 2);
    const size_t first = panel * kernels.panel_rows;
    for (size_t row = first; row < std::min(first + kernels.panel_rows, tensor.rows); ++row) {
      const std::byte* source = tensor.row(row);
      if (held != tensor.type) {
        tensor.read_row(row, decoded.data());
        ggml_get_type_traits(held)->from_float_ref(decoded.data(), encoded.data(),
                                                   std::ssize(decoded));
        source = encoded.data();
      }
      pack_row(held, source, columns, memory + (panel * panel_bytes), row - first, kernels);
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
