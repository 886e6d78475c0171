#include "base/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "base/error.h"

namespace reprise {
namespace {

// A byte's leading ones: 0 for ASCII, 1 inside a character, else the length of the one it begins.
size_t leading_ones(char byte) {
  return static_cast<size_t>(std::countl_one(static_cast<uint8_t>(byte)));
}

}  // namespace

std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kWhitespace), text.size()));
}

std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

std::string_view trim(std::string_view text) {
  return trim_start(trim_end(text));
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string with_line_feeds(std::string_view text) {
  std::string plain;
  for (char last = 0; const char c : text) {
    if (std::exchange(last, c) != '\r' || c != '\n') plain += c == '\r' ? '\n' : c;
  }
  return plain;
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

size_t common_prefix_size(std::string_view a, std::string_view b) {
  return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

size_t common_suffix_size(std::string_view a, std::string_view b) {
  return static_cast<size_t>(std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first -
                             a.rbegin());
}

bool is_utf8(std::string_view text) {
  return utf8proc_decompose(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                            nullptr, 0, UTF8PROC_STABLE) >= 0;
}

std::string compose_unicode(std::string_view text) {
  uint8_t* composed = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &composed,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(composed, std::free);
  if (size < 0) throw Error("cannot normalise text: {}", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(composed), static_cast<size_t>(size)};
}

size_t whole_characters(std::string_view text) {
  for (size_t back = 1; back <= std::min<size_t>(3, text.size()); ++back) {
    const size_t ones = leading_ones(text[text.size() - back]);
    if (ones != 1) return ones > back && ones <= 4 ? text.size() - back : text.size();
  }
  return text.size();
}

size_t count_characters(std::string_view text) {
  return static_cast<size_t>(
      std::ranges::count_if(text, [](char byte) { return leading_ones(byte) != 1; }));
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLimit = 200;
  if (text.size() <= kLimit) return std::string(text);
  return std::string(text.substr(0, whole_characters(text.substr(0, kLimit)))) + "...";
}

}  // namespace reprise
