#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace reprise::semantic {

/// A unit vector, as it is stored and searched: a float32 scale, then an int8 for each dimension.
using Embedding = std::string;

inline Embedding pack_embedding(std::span<const float> direction) {
  float largest = 1e-20F;
  for (const float value : direction) largest = std::max(largest, std::abs(value));
  Embedding packed(sizeof(float), '\0');
  float squares = 1e-20F;
  for (const float value : direction) {
    const float level = std::round(127 * value / largest);
    packed += static_cast<char>(static_cast<int8_t>(level));
    squares += level * level;
  }
  const float scale = 1 / std::sqrt(squares);
  std::memcpy(packed.data(), &scale, sizeof scale);
  return packed;
}

/// The cosine of two embeddings of one size.
inline float similarity(std::string_view a, std::string_view b) {
  float scale_a = 0;
  float scale_b = 0;
  std::memcpy(&scale_a, a.data(), sizeof(float));
  std::memcpy(&scale_b, b.data(), sizeof(float));
  int32_t sum = 0;
  for (size_t i = sizeof(float); i < a.size(); ++i)
    sum += static_cast<int8_t>(a[i]) * static_cast<int8_t>(b[i]);
  return static_cast<float>(sum) * scale_a * scale_b;
}

}  // namespace reprise::semantic
