// The two halves of a layer: a mixer, which reads earlier tokens, and a feed-forward.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "engine/arch/spec.h"
#include "engine/layers/loader.h"
#include "engine/layers/step.h"

namespace reprise::layers {

/// Computes, from the normalised residual, what to add to the residual.
class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  virtual ~Block() = default;

  virtual void run(Step& step, Tensor input, Tensor output) const = 0;
};

/// A mixer whose keys and values can be stored without attending.
class AttendingBlock : public Block {
 public:
  virtual void store(Step& step, Tensor input) const = 0;
};

/// Where in a model a block stands. `spec` outlives the block.
struct Site {
  const arch::ModelSpec& spec;
  arch::LayerSpec layer;
  /// The names of the block's tensors start with this.
  std::string prefix;
  /// The keys and values that it attends to.
  KvLayer kv;
  /// The cosines and sines of the layer's RoPE.
  Tensor angles;
  /// With an indexer: those of the token that starts a block which this one would end.
  Tensor block_angles;
  /// The residual before the block's norm.
  Tensor residual;
};

std::unique_ptr<AttendingBlock> load_attention(Loader& loader, const Site& site);
std::unique_ptr<Block> load_latent_attention(Loader& loader, const Site& site);
std::unique_ptr<Block> load_mamba2(Loader& loader, const Site& site);
std::unique_ptr<Block> load_delta_rule(Loader& loader, const Site& site);
std::unique_ptr<Block> load_convolution(Loader& loader, const Site& site);
/// Dense, or with experts.
std::unique_ptr<Block> load_feed_forward(Loader& loader, const Site& site);

}  // namespace reprise::layers
