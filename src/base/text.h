#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace reprise {

constexpr std::string_view kWhitespace = " \t\r\n\v\f";

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
std::string_view trim(std::string_view text);

std::string_view without_byte_order_mark(std::string_view text);

/// Changes ASCII letters only.
std::string lowercase(std::string_view text);

/// Turns each CR LF, and each CR alone, into a line feed.
std::string with_line_feeds(std::string_view text);

constexpr bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

/// A letter, a digit, or a byte of any character beyond ASCII.
constexpr bool is_word_byte(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         static_cast<unsigned char>(c) >= 0x80;
}

constexpr bool is_identifier_byte(char c) {
  return c == '_' || is_word_byte(c);
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts);

size_t common_prefix_size(std::string_view a, std::string_view b);
size_t common_suffix_size(std::string_view a, std::string_view b);

bool is_utf8(std::string_view text);

/// Unicode's composed normal form of valid UTF-8.
std::string compose_unicode(std::string_view text);

/// The length of `text` without a last character that is begun but not finished.
size_t whole_characters(std::string_view text);

/// The number of code points.
size_t count_characters(std::string_view text);

/// The start of a user's text, short enough for a message.
std::string excerpt(std::string_view text);

}  // namespace reprise
