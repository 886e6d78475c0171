#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "engine/native/matrix.h"

namespace reprise::native {

/// An embedding table, whose rows are as its file has them.
struct Table {
  void read_row(size_t index, float* out) const {
    source.decode_row(data + (index * source.row_bytes()), out);
  }

  TensorView source;
  const std::byte* data = nullptr;
};

/// Lays out all matrices, and then all tables, as one run of bytes, and makes any stretch of those.
/// The same bytes serve in private memory and in a weight file.
class WeightImage {
 public:
  explicit WeightImage(const Kernels& kernels) : kernels_(kernels) {}

  /// Each returns the index of what it adds.
  size_t add_matrix(const TensorView& source);
  size_t add_table(const TensorView& source);

  size_t bytes() const { return matrix_bytes_ + table_bytes_; }
  size_t matrix_bytes() const { return matrix_bytes_; }
  /// With the content of the model's files, this decides every byte.
  std::string describe() const;

  /// Writes the bytes from `offset` on into `out`, which is zeroed. Any threads may call it at
  /// once. Throws Error if the model's file cannot be read.
  void fill(size_t offset, std::span<std::byte> out) const;
  /// The tensors that end within a stretch.
  std::vector<TensorView> sources_ending_in(size_t offset, size_t size) const;

  /// Points the matrices and tables into a copy of all the bytes.
  void bind(const std::byte* data);
  const std::vector<Matrix>& matrices() const { return matrices_; }
  const std::vector<Table>& tables() const { return tables_; }

 private:
  // A matrix or a table, and where it lies among its kind.
  struct Part {
    TensorView source;
    bool is_table;
    size_t index;
    size_t offset;
    size_t bytes;
  };

  size_t start_of(const Part& part) const {
    return (part.is_table ? matrix_bytes_ : 0) + part.offset;
  }
  void fill_matrix(const Part& part, size_t offset, std::span<std::byte> out) const;
  void pack_panel(const Part& part, size_t panel, std::vector<std::byte>& stored,
                  std::byte* out) const;

  const Kernels& kernels_;
  std::vector<Part> parts_;
  std::vector<Matrix> matrices_;
  std::vector<Table> tables_;
  size_t matrix_bytes_ = 0;
  size_t table_bytes_ = 0;
};

}  // namespace reprise::native
