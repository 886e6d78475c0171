#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "engine/cuda/arena.h"
#include "engine/cuda/weight_layout.h"
#include "engine/layers/backend.h"

namespace reprise::cuda {

/// A model's weights, in the GPU's memory or in pinned main memory. The same kernels read both, so
/// the placement changes no result.
class Weights {
 public:
  layers::MatrixId add_matrix(const TensorView& source, layers::MatrixKind kind);
  /// A table stays in main memory unless it is also a matrix.
  layers::TableId add_table(const TensorView& source);
  layers::VectorId add_vector(std::vector<float> values);

  /// Sends experts to main memory, the last layers first, until all that the GPU needs for weights
  /// is within `bytes`, or no expert is left there. An earlier placement is forgotten.
  void place(size_t bytes);
  /// What the GPU needs for this placement.
  size_t device_bytes() const;
  size_t host_expert_bytes() const;
  size_t most_columns() const;

  /// Takes the memory for this placement.
  void allocate(Arena& arena);
  /// Repacks and uploads them. Throws Error.
  void fill(size_t threads) const;

  const Matrix& operator[](layers::MatrixId id) const { return held_[id.index].matrix; }
  const Matrix& operator[](layers::TableId id) const { return held_[id.index].matrix; }
  const float* operator[](layers::VectorId id) const;
  const float* operator[](std::optional<layers::VectorId> id) const {
    return id ? (*this)[*id] : nullptr;
  }
  size_t size_of(layers::VectorId id) const { return vectors_[id.index].size; }

  bool is_on_host(layers::MatrixId id) const { return held_[id.index].is_on_host; }
  /// Room on the GPU for a copy of any matrix of experts that is in main memory. There are two.
  std::byte* stage(size_t index) const { return stages_ + (index * stage_bytes()); }

 private:
  struct Held {
    TensorView source;
    Matrix matrix;
    bool is_experts = false;
    bool is_on_host = false;
  };
  struct VectorPlace {
    size_t first;
    size_t size;
  };

  size_t add(const TensorView& source);
  size_t stage_bytes() const;

  std::vector<Held> held_;
  std::vector<VectorPlace> vectors_;
  std::vector<float> floats_;
  float* device_floats_ = nullptr;
  std::byte* stages_ = nullptr;
};

}  // namespace reprise::cuda
