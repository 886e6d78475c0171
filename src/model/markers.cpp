#include "model/markers.h"

#include <fmt/format.h>

#include <charconv>

#include "base/text.h"

namespace reprise {
namespace {

// Unicode keeps these three for a program's private use. They pass unchanged through `trim`,
// `tojson` and the like. A client's own U+FDD0 is doubled, so escaping loses nothing.
constexpr std::string_view kEscape = "\xEF\xB7\x90";
constexpr std::string_view kBreak = "\xEF\xB7\x91";
constexpr std::string_view kImage = "\xEF\xB7\x92";  // The digits of its number follow.
constexpr size_t kImageDigits = 4;
// And these sixteen, which differ in their last byte.
constexpr std::string_view kFirstPointer = "\xEF\xB7\xA0";
constexpr size_t kPointers = 16;

}  // namespace

Markers::Markers() {
  first_bytes_[static_cast<uint8_t>(kEscape[0])] = true;
}

void Markers::add(std::string_view spelling, Token token, bool is_control) {
  if (spelling.empty()) return;
  first_bytes_[static_cast<uint8_t>(spelling[0])] = true;
  size_t node = 0;
  for (const char byte : spelling) {
    node = edges_.try_emplace(edge(node, byte), nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[node] = Marker{token, spelling.size(), is_control};
}

size_t Markers::skip(std::string_view text, size_t at) const {
  while (at < text.size() && !first_bytes_[static_cast<uint8_t>(text[at])]) ++at;
  return at;
}

std::optional<Marker> Markers::match(std::string_view text) const {
  std::optional<Marker> longest;
  size_t node = 0;
  for (const char byte : text) {
    const auto next = edges_.find(edge(node, byte));
    if (next == edges_.end()) break;
    node = next->second;
    if (nodes_[node]) longest = nodes_[node];
  }
  return longest;
}

std::string Markers::escape(std::string_view text, bool keep_tags) const {
  std::string escaped;
  size_t copied = 0;
  const auto insert = [&](size_t at) -> std::string& {
    escaped.append(text, copied, at - copied).append(kEscape);
    copied = at;
    return escaped;
  };
  for (size_t at = skip(text, 0); at < text.size(); at = skip(text, at + 1)) {
    const std::string_view rest = text.substr(at);
    if (rest[0] == kEscape[0] && rest.starts_with(kEscape)) {
      insert(at);
    } else if (const auto marker = match(rest); marker && (marker->is_control || !keep_tags)) {
      size_t first_character = 1;
      while (first_character < rest.size() &&
             whole_characters(rest.substr(0, first_character)) == 0) {
        ++first_character;
      }
      insert(at + first_character).append(kBreak);
    }
  }
  return escaped.append(text, copied);
}

std::string Markers::unescape(std::string_view text) {
  std::string plain;
  for (size_t at = text.find(kEscape); at != std::string_view::npos; at = text.find(kEscape)) {
    const std::string_view next = text.substr(at + kEscape.size(), kEscape.size());
    plain.append(text, 0, at);
    if (next != kBreak) plain += kEscape;
    const bool is_pair = next == kBreak || next == kEscape;
    text.remove_prefix(at + (kEscape.size() * (is_pair ? 2 : 1)));
  }
  return plain.append(text);
}

std::string Markers::pointer(size_t number) {
  std::string text = std::string(kEscape).append(kFirstPointer);
  text.back() = static_cast<char>(static_cast<uint8_t>(text.back()) + number);
  return text;
}

std::map<size_t, size_t> Markers::take_pointers(std::string& text) {
  constexpr size_t kPair = 2 * kEscape.size();
  std::map<size_t, size_t> places;
  for (size_t at = text.find(kEscape); at != std::string::npos; at = text.find(kEscape, at)) {
    size_t number = 0;
    while (number < kPointers && text.compare(at, kPair, pointer(number)) != 0) ++number;
    if (number < kPointers) {
      places.emplace(number, at);
      text.erase(at, kPair);
    } else {
      at += kPair;
    }
  }
  return places;
}

std::string Markers::image(size_t number) {
  return fmt::format("{}{}{:0{}}", kEscape, kImage, number, kImageDigits);
}

Markers::ImagePlace Markers::find_image(std::string_view text, size_t from) {
  constexpr size_t kPair = 2 * kEscape.size();
  for (size_t at = text.find(kEscape, from); at != std::string_view::npos;
       at = text.find(kEscape, at + kPair)) {
    ImagePlace place{at, at + kPair + kImageDigits};
    if (place.end > text.size() || text.substr(at + kEscape.size(), kImage.size()) != kImage)
      continue;
    std::from_chars(text.data() + at + kPair, text.data() + place.end, place.number);
    return place;
  }
  return {};
}

}  // namespace reprise
