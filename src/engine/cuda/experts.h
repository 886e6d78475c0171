#pragma once

#include <cstddef>

#include "engine/cuda/products.h"
#include "engine/cuda/weights.h"

namespace reprise::cuda {

row::Function function_of(arch::Glu glu);

/// Routes tokens and runs their experts, all on the device, so a step never waits for a choice.
class Experts {
 public:
  Experts(Arena& arena, Recorder& recorder, Products& products, const Weights& weights,
          const arch::ModelSpec& spec, size_t most_tokens);

  /// As `Backend::experts`.
  void run(const layers::ExpertWeights& layer, const Activations& input, Rows scores, Rows output);

 private:
  Product product(layers::MatrixId id, size_t stage, size_t choices);

  Recorder& recorder_;
  Products& products_;
  const Weights& weights_;
  arch::ExpertSpec spec_;
  arch::Glu glu_;
  size_t hidden_size_;
  Choice* choices_;
  ExpertTile* tiles_;
  int* order_;
  // These have a row for each choice.
  Rows gates_, ups_, results_;
};

}  // namespace reprise::cuda
