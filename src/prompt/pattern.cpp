#include "prompt/pattern.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "prompt/literal.h"
#include "prompt/reply_format.h"

namespace reprise {

bool take_pattern(std::string_view& text, std::string_view pattern, std::string_view* word) {
  std::string_view rest = text;
  for (char last = ' '; const char byte : pattern) {
    const bool is_within_word =
        is_identifier_byte(std::exchange(last, byte)) && is_identifier_byte(byte);
    if (kWhitespace.find(byte) != kWhitespace.npos) continue;
    if (!is_within_word) rest = trim_start(rest);
    if (slot::kAll.find(byte) != slot::kAll.npos) {
      const std::string_view taken = rest.substr(0, rest.find_first_of(" \n\"<>[]"));
      if (word != nullptr) *word = taken;
      rest.remove_prefix(taken.size());
    } else if (rest.starts_with(byte)) {
      rest.remove_prefix(1);
    } else {
      return false;
    }
  }
  text = rest;
  return true;
}

std::string_view take_name(std::string_view& text, std::string_view after, std::string_view* word) {
  constexpr size_t kLongest = 256;
  std::string_view rest = trim_start(text);
  const bool is_quoted = rest.starts_with('"') || rest.starts_with('\'');
  const std::string_view quote = rest.substr(0, is_quoted ? 1 : 0);
  rest.remove_prefix(quote.size());
  const std::string_view longest = rest.substr(0, kLongest);
  // A name may have the punctuation that follows it, or with no tag after it end with its line.
  const std::string_view enders = trim(after).empty() ? " \n<>" : "\n<>\"";
  for (size_t size = std::min(longest.find_first_of(enders), longest.size()); size > 0; --size) {
    std::string_view following = rest.substr(size);
    if (!take_pattern(following, quote) || !take_pattern(following, after, word)) continue;
    text = following;
    return trim(rest.substr(0, size));
  }
  return {};
}

}  // namespace reprise
