#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"

namespace reprise {

constexpr size_t kMaxImages = 1000;

/// An image's file as a request has brought it. It may be damaged, or no image at all.
struct Image {
  /// `text` is base64 in either alphabet, and may have line breaks and padding.
  Image(std::string_view text, std::string its_path);

  /// In the standard alphabet alone.
  std::string base64;
  /// In the request.
  std::string path;
  Sha256 digest{};
  /// What stands for it in its message's content, such as "[image png kmnrplq]". So all that
  /// compares or hashes text tells images apart.
  std::string tag;
};

/// What a server does with the images of a request.
struct ImagePolicy {
  /// Otherwise the model reads text only.
  bool are_read = false;
  /// Downloads a file, or throws Error. If it is not set, no URL is fetched.
  std::function<std::string(const std::string& url)> fetch;
};

/// The tag of an image, or of one that is only passed on to an upstream and has no format.
struct ImageTag {
  size_t offset = 0;
  std::string_view text;
  std::string_view format;
};

std::vector<ImageTag> find_image_tags(std::string_view content);

/// A number in letters alone, so that it is not taken for an id.
std::string in_letters(uint64_t number);

}  // namespace reprise
