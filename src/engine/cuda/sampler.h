#pragma once

#include <cstddef>
#include <span>

#include "engine/cuda/arena.h"
#include "engine/cuda/params.h"
#include "engine/draw.h"

namespace reprise::cuda {

/// Runs draws on the device. Their settings and results are in pinned memory, so a round of them is
/// one launch and one wait, with no copy.
class Sampler {
 public:
  Sampler(Arena& arena, size_t vocabulary, size_t processors);

  /// It overwrites the draws' rows.
  void run(Rows logits, std::span<Draw> draws);

 private:
  size_t vocabulary_;
  // So many draws run at once, each with working memory for a whole vocabulary.
  size_t wave_draws_;
  SampleParams params_;
  Memory pinned_;
  size_t pinned_bytes_ = 0;
};

}  // namespace reprise::cuda
