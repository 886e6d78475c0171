#pragma once

#include <array>
#include <random>
#include <vector>

#include "engine/quants/coding.h"

namespace reprise::testing {

/// Any bytes are weights, as long as their scales are numbers. One of the fills gives each type its
/// largest levels, which would overflow a sum that is too narrow.
inline std::vector<std::byte> any_weights(ggml_type type, size_t blocks, std::mt19937& random) {
  const bool is_extreme = random() % 3 == 0;
  const unsigned fill = std::array{0x00U, 0x77U, 0x80U, 0xFFU}[random() % 4];
  const size_t size = ggml_type_size(type);
  std::vector<std::byte> bytes(blocks * size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(is_extreme ? fill : random());
  for (size_t at = quants::scale_offset(type); at < bytes.size(); at += size) {
    if (type == GGML_TYPE_MXFP4) {
      // From the subnormal scales to nearly the largest whose sums are finite.
      bytes[at] =
          static_cast<std::byte>(std::array{0, 1, 2, 120, 127, 128, 129, 235}[random() % 8]);
      continue;
    }
    for (size_t scale = 0; scale < quants::coding_of(type).header_bytes(); scale += 2) {
      bytes[at + scale + 1] &= std::byte{0xAF};
      if (is_extreme) bytes[at + scale + 1] |= std::byte{0x10};
    }
  }
  return bytes;
}

}  // namespace reprise::testing
