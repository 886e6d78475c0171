#pragma once

#include <cstddef>
#include <memory>

#include "engine/layers/blocks.h"

namespace reprise::layers {

/// The per-layer embeddings of Gemma 4's E sizes. A token has a small vector for each layer, half
/// looked up and half projected from its embedding, which that layer gates into the residual.
class LayerInputs {
 public:
  LayerInputs(Loader& loader, const arch::ModelSpec& spec, size_t vocabulary);

  /// The per-layer embeddings, which are carried from layer to layer.
  Tensor tensor() const { return inputs_; }
  void compute(Step& step, Tensor embeddings) const;
  /// The block that ends layer `index`. Its input is the residual, with no norm.
  std::unique_ptr<Block> load_block(Loader& loader, const Site& site, size_t index) const;

 private:
  const arch::ModelSpec& spec_;
  TableId table_;
  Linear projection_;
  VectorId norm_;
  Tensor inputs_, looked_up_;
};

}  // namespace reprise::layers
