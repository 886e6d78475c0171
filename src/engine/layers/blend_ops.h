#pragma once

#include "engine/blend_pass.h"
#include "engine/layers/backend.h"

namespace reprise::layers {

/// What a back end adds to support non-prefix reuse. The step's tokens from `first` to `end`
/// are those of one slice.
class BlendOps {
 public:
  virtual ~BlendOps() = default;

  /// As `Engine::move`. `ropes` has what rotates each attention layer's keys, or null.
  virtual void move(PagePlace from, PagePlace to, size_t count,
                    std::span<const arch::Rope* const> ropes) = 0;
  /// Fills in `BlendPass::deviations`, before `Backend::store` writes over the old values.
  virtual void measure_deviations(KvLayer layer, Tensor values, size_t first, size_t end,
                                  std::span<float> deviations) = 0;
  /// Adds to `BlendPass::attention_mass`, right after `Backend::attend`.
  virtual void add_attention_mass(KvLayer layer, Tensor queries, size_t first, size_t end,
                                  std::span<float> mass) = 0;
};

}  // namespace reprise::layers
