// Decoding an image: PNG, JPEG, WebP or the first frame of a GIF. Failures throw Error, whose
// message says what is wrong with "it".
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace reprise {

struct ImageSize {
  /// A phone's camera takes about 50 million.
  static constexpr size_t kMaxPixels = size_t{1} << 26U;
  static constexpr size_t kMaxAspect = 200;

  /// Reads it from the header of a file in base64, and checks it against the limits.
  static ImageSize read(std::string_view base64);

  uint32_t width = 0;
  uint32_t height = 0;
};

/// Red, green and blue for each pixel, row by row. `size` is the one that was read.
std::vector<uint8_t> decode_pixels(std::string_view base64, ImageSize size);

}  // namespace reprise
