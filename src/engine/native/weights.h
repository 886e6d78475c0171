#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "base/files.h"
#include "engine/layers/backend.h"
#include "engine/native/matrix.h"

namespace reprise::native {

/// A model's weights in the form that the kernels read. `Backend` describes the calls.
class Weights {
 public:
  explicit Weights(const Kernels& kernels) : kernels_(kernels) {}

  const Kernels& kernels() const { return kernels_; }

  layers::MatrixId add_matrix(const TensorView& source);
  layers::TableId add_table(const TensorView& source);
  layers::VectorId add_vector(std::vector<float> values);
  size_t load(ThreadPool& pool);

  const Matrix& operator[](layers::MatrixId id) const { return matrices_[id.index].first; }
  const LoadedTensor& operator[](layers::TableId id) const { return tables_[id.index].first; }
  std::vector<float>& operator[](layers::VectorId id) { return vectors_[id.index]; }
  size_t most_columns() const;

 private:
  const Kernels& kernels_;
  std::vector<std::pair<Matrix, TensorView>> matrices_;
  std::vector<std::pair<LoadedTensor, TensorView>> tables_;
  std::vector<std::vector<float>> vectors_;
  Mapping memory_;
};

}  // namespace reprise::native
