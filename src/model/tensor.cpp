#include "model/tensor.h"

#include <cstring>
#include <vector>

namespace reprise {

void TensorView::decode_row(const std::byte* row, float* out) const {
  if (type == GGML_TYPE_F32) {
    std::memcpy(out, row, columns * sizeof(float));
  } else {
    ggml_get_type_traits(type)->to_float(row, out, static_cast<int64_t>(columns));
  }
}

void TensorView::read_row(size_t index, float* out) const {
  std::vector<std::byte> row(row_bytes());
  read_rows(index, 1, row.data());
  decode_row(row.data(), out);
}

}  // namespace reprise
