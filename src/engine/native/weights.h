#pragma once

#include <cstddef>
#include <vector>

#include "base/files.h"
#include "engine/native/config.h"
#include "engine/native/matrix.h"

namespace reprise::native {

struct Linear {
  Matrix matrix;
  std::vector<float> bias;  ///< Empty if there is none.
};

struct Layer {
  std::vector<float> attention_norm;
  Linear query, key, value, output;
  std::vector<float> query_norm, key_norm;  ///< For each head. Empty if there are none.
  std::vector<float> mlp_norm;
  Linear gate, up, down;
};

struct Weights {
  /// Throws Error if a tensor is missing, misshapen or unknown, or the weights cannot fit in
  /// memory.
  static Weights load(const GgufFile& file, const Config& config, const Kernels& kernels,
                      ThreadPool& pool);

  /// Stays in the file, since a step reads only a few of its rows.
  TensorView embedding;
  std::vector<Layer> layers;
  std::vector<float> final_norm;
  Matrix unembedding;

  Mapping memory;
  size_t bytes = 0;
  bool any_quantized = false;
};

}  // namespace reprise::native
