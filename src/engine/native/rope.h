#pragma once

#include <cstddef>
#include <vector>

#include "engine/native/config.h"
#include "model/gguf_file.h"

namespace reprise::native {

/// Rotary positions: plain, or with linear, Llama 3 or YaRN scaling.
class Rope {
 public:
  /// Throws Error for any other scaling.
  Rope(const GgufFile& file, const Config& config);

  /// Writes a position's cosines and then its sines, `head_size` floats in all.
  void angles(size_t position, float* out) const;

  void rotate(const float* angles, float* head) const;

  /// The angles that move a key by so many positions.
  std::vector<float> shift(double positions) const;

 private:
  void apply_yarn(const GgufFile& file, const Config& config, double base, double factor);

  std::vector<double> frequencies_;
  double magnitude_ = 1;
  bool halves_;
};

}  // namespace reprise::native
