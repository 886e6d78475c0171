#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/tokens.h"
#include "engine/arch/settings.h"

namespace reprise::arch {

/// Which two dimensions turn together: neighbours, or those half of the rotated part apart.
enum class Pairing : uint8_t { kNeighbours, kHalves };

/// Rotary positions on the first dimensions of a head: plain, or with linear, Llama 3 or YaRN
/// scaling.
class Rope {
 public:
  Rope() = default;
  /// Throws Error for any other scaling.
  Rope(Settings& settings, Pairing pairing, size_t head_size, size_t context);
  /// The RoPE of Gemma's sliding-window layers, which is never scaled.
  static Rope local(Settings& settings, size_t head_size);

  /// Gives the pairs to the axes of an image in turn, as far as the file's sections go. Without
  /// this, all turn by the first axis.
  void interleave_axes(Settings& settings);

  /// The length that YaRN adds to queries and keys, as a fraction of it.
  double yarn_gain() const { return yarn_gain_; }
  /// Takes back the length that YaRN adds to queries and keys: all of it if `share` is 1.
  void cancel_yarn_gain(double share) { magnitude_ /= 1 + (share * yarn_gain_); }

  /// How many dimensions it turns.
  size_t size() const { return 2 * frequencies_.size(); }

  /// For each pair: its radians for each position, and the axis that it turns by.
  const std::vector<double>& frequencies() const { return frequencies_; }
  const std::vector<uint8_t>& axes() const { return axes_; }
  /// The factor on cosines and sines.
  double magnitude() const { return magnitude_; }
  Pairing pairing() const { return pairing_; }

  /// Writes a position's cosines and then its sines, `size()` floats in all.
  void angles(const Coordinates& position, float* out) const;

  void rotate(const float* angles, float* head) const;

  /// The angles that move a key by so many positions.
  std::vector<float> shift(double positions) const;

 private:
  Rope(Settings& settings, Pairing pairing, size_t head_size, const std::string& suffix);
  void apply_yarn(Settings& settings, size_t context, double factor);

  double base_ = 0;
  // For each pair.
  std::vector<double> frequencies_;
  std::vector<uint8_t> axes_;
  double magnitude_ = 1;
  double yarn_gain_ = 0;
  Pairing pairing_ = Pairing::kNeighbours;
};

}  // namespace reprise::arch
