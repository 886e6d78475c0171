#pragma once

#include <cstddef>
#include <vector>

#include "engine/native/config.h"
#include "engine/native/loader.h"

namespace reprise::native {

struct Layer {
  std::vector<float> attention_norm;
  Linear query, key, value, output;
  std::vector<float> query_norm, key_norm;  ///< For each head. Empty if there are none.
  std::vector<float> mlp_norm;
  Linear gate, up, down;
};

struct Weights {
  /// Throws as a `Loader` does.
  static Weights load(const GgufFile& file, const Config& config, const Kernels& kernels,
                      ThreadPool& pool);

  LoadedTensor embedding;
  std::vector<Layer> layers;
  std::vector<float> final_norm;
  Matrix unembedding;

  Packed packed;
};

}  // namespace reprise::native
