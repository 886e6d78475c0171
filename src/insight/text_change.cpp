#include "insight/text_change.h"

#include <algorithm>

#include "base/digest.h"
#include "base/text.h"
#include "chat/volatile_text.h"

namespace reprise::insight {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

size_t character_start(std::string_view text, size_t at) {
  while (at > 0 && at < text.size() && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80) --at;
  return at;
}

std::string_view after_whitespace(std::string_view text) {
  constexpr std::string_view kNoBreak = "\u00A0";
  for (text = trim_start(text); text.starts_with(kNoBreak);)
    text = trim_start(text.substr(kNoBreak.size()));
  return text;
}

// Whether the texts go on alike for a while, but for whitespace.
bool differ_in_whitespace(std::string_view was, std::string_view now) {
  constexpr size_t kEnough = 64;
  for (size_t same = 0; same < kEnough; ++same) {
    was = after_whitespace(was);
    now = after_whitespace(now);
    if (was.empty() || now.empty()) return was.empty() && now.empty();
    if (was[0] != now[0]) return false;
    was.remove_prefix(1);
    now.remove_prefix(1);
  }
  return true;
}

// Whether the line that `text` goes on with stands further on in `other`, and not further on in
// `text` too.
bool has_moved(std::string_view text, std::string_view other) {
  constexpr size_t kLeast = 24;
  constexpr size_t kMost = 64;
  const std::string_view probe = text.substr(0, std::min(text.find('\n', kLeast), kMost));
  return probe.size() >= kLeast && other.find(probe) != kAbsent && text.find(probe, 1) == kAbsent;
}

// A hash that is equal for the same words in any order.
uint64_t sum_of_words(std::string_view text) {
  uint64_t sum = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t start = at;
    while (at < text.size() && is_word_byte(text[at])) ++at;
    if (at > start) sum += quick_hash(bytes_of(text.substr(start, at - start)));
    sum += quick_hash(bytes_of(text.substr(at, 1)));
  }
  return sum;
}

// Whether `text` has a few words more than `other` at `begin`, one of which is of that kind.
bool has_word(std::string_view text, std::string_view other, size_t begin,
              bool (*is_at)(std::string_view, size_t)) {
  constexpr size_t kShort = 120;
  constexpr size_t kProbe = 48;
  const std::string_view rest = text.substr(begin, kShort + kProbe);
  const size_t size = begin == other.size() ? rest.size() : rest.find(other.substr(begin, kProbe));
  for (size_t at = begin; size <= kShort && at < begin + size; ++at) {
    if (is_word_byte(text[at]) && (at == 0 || !is_word_byte(text[at - 1])) && is_at(text, at))
      return true;
  }
  return false;
}

}  // namespace

TextChange describe_change(std::string_view was, std::string_view now) {
  const size_t at = character_start(now, common_prefix_size(was, now));
  const std::string_view old_rest = was.substr(at);
  const std::string_view new_rest = now.substr(at);
  const size_t suffix = common_suffix_size(old_rest, new_rest);
  const size_t removed = old_rest.size() - suffix;
  const size_t added = new_rest.size() - suffix;
  const auto starts_in_word = [](std::string_view rest) {
    return !rest.empty() && is_word_byte(rest[0]);
  };
  const bool changes_word = starts_in_word(old_rest) || starts_in_word(new_rest);
  const auto is = [&](bool (*is_at)(std::string_view, size_t)) {
    return (is_at(was, at) && is_at(now, at) && changes_word) || has_word(now, was, at, is_at) ||
           has_word(was, now, at, is_at);
  };
  const auto reason = [&] {
    if (differ_in_whitespace(old_rest, new_rest)) return Reason::kWhitespace;
    if (has_moved(old_rest, new_rest) && has_moved(new_rest, old_rest)) return Reason::kReordered;
    if (is(is_time_at)) return Reason::kTimestamp;
    if (removed == added && sum_of_words(was) == sum_of_words(now)) return Reason::kReordered;
    return is(is_identifier_at) ? Reason::kIdentifier : Reason::kTextChanged;
  };
  TextChange change{reason(), at, added == 0 ? old_rest.substr(0, removed) : ""};
  if (change.reason == Reason::kTimestamp || change.reason == Reason::kIdentifier) {
    const auto is_at = change.reason == Reason::kTimestamp ? is_time_at : is_identifier_at;
    change.drops_value = !(is_at(was, at) && is_at(now, at)) && !has_word(now, was, at, is_at);
  }
  return change;
}

std::string excerpt_at(std::string_view text, size_t at) {
  constexpr size_t kBefore = 40;
  constexpr size_t kAfter = 60;
  constexpr size_t kKeyBytes = 20;
  constexpr size_t kLongestKey = 256;
  at = std::min(at, text.size());
  const size_t begin = character_start(text, at - std::min(at, kBefore));
  const size_t end = character_start(text, std::min(text.size(), at + kAfter));
  std::string shown(text.substr(begin, end - begin));
  const std::string_view near = text.substr(0, end + kLongestKey);
  for (size_t key = near.find("sk-", begin - std::min(begin, kLongestKey)); key < end;
       key = near.find("sk-", key + 1)) {
    size_t last = key;
    while (last < near.size() &&
           (is_word_byte(near[last]) || near[last] == '-' || near[last] == '_'))
      ++last;
    if (last - key < kKeyBytes || (key > 0 && is_word_byte(near[key - 1]))) continue;
    for (size_t byte = std::max(key + 3, begin); byte < std::min(last, end); ++byte)
      shown[byte - begin] = '*';
  }
  return (begin > 0 ? "..." : "") + shown + (end < text.size() ? "..." : "");
}

}  // namespace reprise::insight
