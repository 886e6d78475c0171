#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>

#include "base/files.h"
#include "base/stable_file.h"

namespace reprise {

/// Where a matrix, or a vector as one row, lies in a file. Reading throws as the file does.
struct TensorView {
  ggml_type type = GGML_TYPE_F32;
  size_t rows = 0;
  size_t columns = 0;
  const StableFile* file = nullptr;
  size_t offset = 0;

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

/// A copy of a tensor in memory, such as an embedding table, which no longer needs its file.
class LoadedTensor {
 public:
  LoadedTensor() = default;
  explicit LoadedTensor(const TensorView& source);

  size_t rows() const { return shape_.rows; }
  size_t bytes() const { return shape_.bytes(); }
  void read_row(size_t index, float* out) const {
    shape_.decode_row(data_.get() + (index * shape_.row_bytes()), out);
  }

 private:
  TensorView shape_;
  Mapping data_;
};

}  // namespace reprise
