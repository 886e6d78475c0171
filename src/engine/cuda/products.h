#pragma once

#include <cstddef>

#include "engine/cuda/recorder.h"

namespace reprise::cuda {

/// Launches products with the kernel that suits their shape. That choice changes no bit.
class Products {
 public:
  /// An input has at most `most_rows` rows, and `most_halves` numbers in all.
  Products(Arena& arena, Recorder& recorder, DeviceInfo device, size_t most_rows,
           size_t most_halves);

  /// Rounds each of the recorder's rows to F16. The result lasts until the next call.
  Activations prepare(Rows input, size_t columns);

  /// Of `params`, it needs the products and the input, and multiplies the recorder's rows.
  void multiply(MultiplyParams params);

  /// The recorder's rows are `heads` for each token, and each head has its share of the matrix's
  /// rows.
  void multiply_heads(Product product, Activations input, size_t heads);

  /// The rows of a tile, if `choices` are spread over so many `experts`.
  int expert_tile_rows(size_t choices, size_t experts) const;
  /// `params` also has its routing and its tiles. A token has so many `active` experts.
  void multiply_experts(MultiplyParams params, size_t active);

 private:
  int dense_tile_rows(const MultiplyParams& params) const;
  void launch(const MultiplyParams& params);
  void launch_streaming(MultiplyParams params);
  void launch_tiled(const MultiplyParams& params);
  void launch_hopper(MultiplyParams params);

  Recorder& recorder_;
  DeviceInfo device_;
  HalfBits* halves_;
  float* scales_;
  int* order_;
  ExpertTile* tiles_;
};

}  // namespace reprise::cuda
