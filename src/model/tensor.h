#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>

#include "base/stable_file.h"

namespace reprise {

/// Where a matrix, or a vector as one row, lies in a file. Reading throws as the file does.
struct TensorView {
  ggml_type type = GGML_TYPE_F32;
  size_t rows = 0;
  size_t columns = 0;
  const StableFile* file = nullptr;
  size_t offset = 0;
  /// The index of `file` among the parts of a split model.
  size_t part = 0;

  size_t row_bytes() const { return ggml_row_size(type, static_cast<int64_t>(columns)); }
  size_t bytes() const { return rows * row_bytes(); }

  /// Copies rows as they are stored.
  void read_rows(size_t first, size_t count, std::byte* out) const {
    file->read(offset + (first * row_bytes()), {out, count * row_bytes()});
  }
  /// Decodes a stored row of any type into `columns` floats.
  void decode_row(const std::byte* row, float* out) const;
  void read_row(size_t index, float* out) const;
};

}  // namespace reprise
