#include "chat/image.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace reprise {
namespace {

// Each format's signature, in base64. Clients often give a wrong media type.
std::string_view format_of(std::string_view base64) {
  for (const auto& [start, format] :
       {std::pair{"iVBOR", "png"}, {"/9j/", "jpeg"}, {"UklGR", "webp"}, {"R0lGOD", "gif"}}) {
    if (base64.starts_with(start)) return format;
  }
  return "file";
}

}  // namespace

Image::Image(std::string_view text, std::string its_path)
    : base64(text.substr(0, text.find_last_not_of('=') + 1)), path(std::move(its_path)) {
  // A conversation resends megabytes of this, so the usual form gets a loop that vectorises.
  uint8_t is_unusual = 0;
  for (const char c : base64) is_unusual |= static_cast<uint8_t>(c < '+' || c == '-' || c == '_');
  if (is_unusual != 0) {
    std::erase_if(base64, [](char c) { return (c >= 0 && c <= ' ') || c == '='; });
    std::ranges::replace(base64, '-', '+');
    std::ranges::replace(base64, '_', '/');
  }
  digest = sha256({bytes_of(base64)});
  uint64_t start = 0;
  std::memcpy(&start, digest.data(), sizeof start);
  tag = fmt::format("[image {} {}]", format_of(base64), in_letters(start));
}

std::vector<ImageTag> find_image_tags(std::string_view content) {
  constexpr std::string_view kWord = "image";
  constexpr size_t kLongest = 48;
  constexpr size_t kFewestLetters = 12;
  std::vector<ImageTag> tags;
  for (size_t at = 0; (at = content.find('[', at)) != std::string_view::npos; ++at) {
    std::string_view text = content.substr(at, kLongest);
    if (!text.starts_with("[image") && !text.starts_with("[input_image")) continue;
    text = text.substr(0, text.find(']') + 1);
    const size_t first = text.find(' ', kWord.size());
    const size_t last = text.rfind(' ');
    if (first == std::string_view::npos || text.size() < last + kFewestLetters ||
        text.find_first_not_of("klmnopqr", last + 1) + 1 != text.size())
      continue;
    tags.push_back({at, text, first < last ? text.substr(first + 1, last - first - 1) : ""});
  }
  return tags;
}

std::string in_letters(uint64_t number) {
  std::string letters = fmt::format("{:o}", number);
  for (char& digit : letters) digit = static_cast<char>(digit - '0' + 'k');
  return letters;
}

}  // namespace reprise
