#include "model/pixels.h"

#include <reprise_bridge.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/error.h"
#include "base/text.h"

namespace reprise {

ImageSize ImageSize::read(std::string_view base64) {
  std::array<uint32_t, 2> sides{};
  if (std::string reason;
      !reprise_image_size(base64.data(), base64.size(), sides.data(), reprise_assign, &reason))
    throw Error("{}", trim(reason));
  const auto [width, height] = sides;
  const auto [shorter, longer] = std::minmax<size_t>({width, height});
  if (shorter * longer > kMaxPixels) {
    throw Error("it has {} by {} pixels, and the limit is {} in all; scale it down", width, height,
                kMaxPixels);
  }
  if (shorter == 0 || longer > kMaxAspect * shorter) {
    throw Error("it has {} by {} pixels, and one side may be at most {} times the other", width,
                height, kMaxAspect);
  }
  return {width, height};
}

std::vector<uint8_t> decode_pixels(std::string_view base64, ImageSize size) {
  std::vector<uint8_t> rgb(size_t{3} * size.width * size.height);
  if (std::string reason; !reprise_image_decode(base64.data(), base64.size(), rgb.data(),
                                                rgb.size(), reprise_assign, &reason))
    throw Error("it is damaged ({})", trim(reason));
  return rgb;
}

}  // namespace reprise
