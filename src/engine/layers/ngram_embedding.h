#pragma once

#include <span>
#include <vector>

#include "engine/layers/blocks.h"
#include "engine/layers/grouped_norm.h"

namespace reprise::layers {

/// Qwen's n-gram embedding. Hashes of a token's last few pick rows of a large table, which each
/// stream of the residual takes in as far as they agree with it.
class NgramEmbedding {
 public:
  NgramEmbedding(Loader& loader, const Site& site);

  /// Adds to the residual. No token of the `slices` has left the step yet.
  void add(Backend& ops, std::span<const Slice> slices);

 private:
  void look_up(Backend& ops, std::span<const Slice> slices);
  void hash(const Slice& slice, size_t index);

  const arch::NgramSpec& spec_;
  size_t streams_;
  GroupedNorm key_norm_, query_norm_, convolution_norm_;
  TableId table_;
  float table_scale_ = 1;
  Linear key_, value_;
  // The convolution's taps, the newest first, and what takes the signal to each next one.
  std::vector<VectorId> taps_;
  std::vector<Convolution> delays_;
  Tensor residual_, looked_up_, values_, agreements_, keys_, signal_, term_;
  std::vector<Tokens> rows_;  // Of the step, for each head.
};

}  // namespace reprise::layers
