#pragma once

#include <cstddef>
#include <string>

#include "engine/layers/loader.h"

namespace reprise::layers {

/// An RMS norm of each group of columns, where each group has its own weights.
class GroupedNorm {
 public:
  GroupedNorm(Loader& loader, const std::string& name, size_t groups, size_t size, float epsilon)
      : ones_(loader.constant(1, size)),
        weights_(loader.vector(name + ".weight", size, groups)),
        epsilon_(epsilon) {}

  void run(Backend& ops, Tensor input, Tensor output) const {
    ops.rms_norm(input, ones_, epsilon_, output);
    ops.multiply_vector(output, weights_);
  }

 private:
  VectorId ones_, weights_;
  float epsilon_;
};

}  // namespace reprise::layers
