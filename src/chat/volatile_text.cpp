#include "chat/volatile_text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "base/text.h"

namespace reprise {
namespace {

bool is_alphanumeric(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// A run of letters, digits and `joiners`, and the text on both sides.
struct Word {
  Word(std::string_view whole, size_t at, std::string_view joiners = "") {
    constexpr size_t kLongest = 128;
    const auto belongs = [&](char c) {
      return is_alphanumeric(c) || joiners.find(c) != std::string_view::npos;
    };
    size_t begin = std::min(at, whole.size());
    size_t end = begin;
    while (begin > 0 && end - begin < kLongest && belongs(whole[begin - 1])) --begin;
    while (end < whole.size() && end - begin < 2 * kLongest && belongs(whole[end])) ++end;
    before = whole.substr(0, begin);
    text = whole.substr(begin, end - begin);
    after = whole.substr(end);
  }

  // With no more than a few separators in between.
  Word previous() const {
    size_t at = before.size();
    while (at > 0 && at + 4 > before.size() && !is_alphanumeric(before[at - 1])) --at;
    return {before, at};
  }

  Word next() const {
    size_t at = 0;
    while (at < std::min<size_t>(after.size(), 2) && !is_alphanumeric(after[at])) ++at;
    return {after, at};
  }

  std::string_view before;
  std::string_view text;
  std::string_view after;
};

bool is_calendar_name(std::string_view word) {
  constexpr std::array<std::string_view, 19> kNames = {
      "january",   "february",  "march",   "april",    "may",      "june",   "july",
      "august",    "september", "october", "november", "december", "monday", "tuesday",
      "wednesday", "thursday",  "friday",  "saturday", "sunday"};
  const std::string lower = lowercase(word);
  return word.size() >= 3 && std::ranges::any_of(kNames, [&](std::string_view name) {
           return name == lower || (word.size() <= 4 && name.starts_with(lower));
         });
}

bool is_day_or_year(std::string_view word) {
  const size_t digits = std::min(word.find_first_not_of("0123456789"), word.size());
  const std::string_view rest = word.substr(digits);
  return (digits == 4 && rest.empty()) ||
         ((digits == 1 || digits == 2) &&
          (rest.empty() || rest == "st" || rest == "nd" || rest == "rd" || rest == "th"));
}

// As in 2026-12-30T23:58:01Z, 30.12.2026, 12/30/26, 23:58, 20261230 or 1798675080. Without
// `counts_seconds`, the last kind is a number like any other.
bool is_numeric_time(std::string_view word, bool counts_seconds) {
  std::string shape = " ";
  for (const char c : word) {
    const bool separates = c == '/' || c == '.';
    shape += is_digit(c) ? '9' : (separates ? '-' : c);
  }
  shape += ' ';
  for (size_t at = 1; at < shape.size(); ++at) {
    if (shape[at] != '9' || (is_alphanumeric(shape[at - 1]) && shape[at - 1] != 'T')) continue;
    const auto is = [&](std::string_view pattern) {
      const size_t end = at + pattern.size();
      return shape.compare(at, pattern.size(), pattern) == 0 &&
             (!is_alphanumeric(shape[end]) || shape[end] == 'T' || shape[end] == 'Z');
    };
    const std::string_view digits = word.substr(at - 1);
    const bool is_year = digits.starts_with("20") || digits.starts_with("19");
    const bool is_alone =
        !is_digit(shape[at > 1 ? at - 2 : 0]) && std::ranges::count(shape, '-') < 4;
    const auto any = [&](std::initializer_list<std::string_view> patterns) {
      return std::ranges::any_of(patterns, is);
    };
    if (any({"9:99", "99:99", "9-9-9999", "9-99-9999", "99-9-9999", "99-99-9999", "99-99-99"}) ||
        (word.find('/') != std::string_view::npos && any({"9-9-99", "9-99-99", "99-9-99"})) ||
        (is_year && any({"9999-99-99", "9999-9-99", "9999-99-9", "9999-9-9"})) ||
        (is_alone && digits.starts_with("20") && any({"99999999", "99999999999999"}) &&
         digits[2] < '5' && digits[4] < '2' && digits[6] < '4') ||
        (counts_seconds && is_alone && digits[0] == '1' &&
         any({"9999999999", "9999999999999", "9999999999999999"}) && digits[1] >= '5'))
      return true;
  }
  return false;
}

bool is_half_of_day(std::string_view word) {
  const std::string lower =
      lowercase(word.substr(std::min(word.find_first_not_of("0123456789"), word.size())));
  return lower == "am" || lower == "pm";
}

bool is_id_label(std::string_view label) {
  const std::string lower = lowercase(label);
  return lower == "id" || lower == "uuid" || lower == "guid" || lower == "nonce" ||
         label.ends_with("Id") || label.ends_with("ID");
}

// As in "Today: 12/30", "the year is 2026" or "datetime(2026, 12, 30, 8, 43)".
bool has_time_label(Word word) {
  constexpr std::array<std::string_view, 13> kLabels = {
      "today", "now",   "date", "time", "datetime", "timestamp", "clock",
      "year",  "month", "day",  "hour", "minute",   "week"};
  constexpr size_t kMostWords = 8;
  for (size_t words = 0; words < kMostWords; ++words) {
    word = word.previous();
    if (std::ranges::count(kLabels, lowercase(word.text)) > 0) return true;
    if (word.text != "is" && !is_day_or_year(word.text)) break;
  }
  return false;
}

// As in 14h30, Q4, W52, "11 o'clock" or "5 minutes ago".
bool has_time_unit(const Word& word) {
  std::string shape(word.text);
  std::ranges::replace_if(shape, is_digit, '9');
  return shape == "9h99" || shape == "99h99" || shape == "Q9" || shape == "W99" ||
         word.after.starts_with(" o'clock") || word.next().next().text == "ago";
}

// As in "John 3:16": two figures straight after a name, with no word of time on either side.
bool is_citation(const Word& figures) {
  constexpr std::array<std::string_view, 12> kOfTime = {
      "at", "by", "from", "since", "until", "it", "is", "local", "updated", "sent", "utc", "gmt"};
  const std::string_view name = figures.previous().text;
  const std::string next = lowercase(figures.next().text);
  return std::ranges::count(figures.text, ':') == 1 && is_digit(figures.text[0]) &&
         figures.text[0] != '0' && figures.text.find(':') <= 2 && name.size() > 2 &&
         figures.before.ends_with(std::string(name) + ' ') && name[0] >= 'A' && name[0] <= 'Z' &&
         !is_calendar_name(name) && !has_time_label(figures) &&
         std::ranges::count(kOfTime, lowercase(name)) + std::ranges::count(kOfTime, next) == 0 &&
         !is_half_of_day(next);
}

// As in "$1500000000", "balance: 1700000000" or "1800000000 euros".
bool is_amount(const Word& figures) {
  const std::string_view before = trim_end(figures.before);
  const std::string label =
      lowercase(before.substr(before.size() - std::min<size_t>(before.size(), 24)));
  if (contains_any(label, {"time", "date", "now", "epoch", "clock", "_at", "unix"})) return false;
  return before.ends_with('$') || before.ends_with("€") || before.ends_with("£") ||
         contains_any(label, {"amount", "balance", "total", "sum", "price", "cost", "budget",
                              "revenue", "limit", "count", "size", "number", "phone", "pay", "owe",
                              "transfer", "worth", "value", "population"}) ||
         contains_any(lowercase(figures.next().text),
                      {"usd", "eur", "dollar", "yen", "cent", "byte", "won", "rupee", "pound"});
}

// People are called April, May and June too.
bool may_be_a_name(const Word& word) {
  constexpr std::array<std::string_view, 7> kNames = {"april", "may", "june", "august",
                                                      "jan",   "mar", "sun"};
  constexpr std::array<std::string_view, 6> kOfTime = {"in",   "since", "until",
                                                       "last", "next",  "this"};
  return std::ranges::count(kNames, lowercase(word.text)) > 0 && !has_time_label(word) &&
         std::ranges::count(kOfTime, lowercase(word.previous().text)) == 0;
}

}  // namespace

bool is_time_at(std::string_view text, size_t at) {
  if (is_id_label(Word(text, at, "-_").previous().text)) return false;
  const Word figures(text, at, "-/.:+");
  if (is_numeric_time(figures.text, true))
    return !is_citation(figures) && (!is_amount(figures) || is_numeric_time(figures.text, false));
  const Word word(text, at);
  const Word previous = word.previous();
  const Word next = word.next();
  if (is_calendar_name(word.text)) {
    if (is_day_or_year(previous.text) || is_day_or_year(next.text) ||
        (previous.text == "of" && is_day_or_year(previous.previous().text)))
      return true;
    return !may_be_a_name(word) &&
           (word.text.size() > 5 || std::isupper(static_cast<unsigned char>(word.text[0])) != 0);
  }
  if (is_half_of_day(word.text)) return is_digit(word.text[0]) || is_day_or_year(previous.text);
  if (has_time_unit(word)) return true;
  if (!is_day_or_year(word.text)) return false;
  if (has_time_label(word)) return true;
  for (const std::string_view unit : {"年", "月", "日", "時", "时", "点", "分", "秒"}) {
    if (word.after.starts_with(unit)) return true;
  }
  return is_calendar_name(previous.text) || is_calendar_name(next.text) ||
         is_half_of_day(next.text) ||
         (is_day_or_year(previous.text) && is_calendar_name(previous.previous().text)) ||
         (next.text == "of" && is_calendar_name(next.next().text));
}

bool is_identifier_at(std::string_view text, size_t at) {
  const Word word(text, at, "-_");
  if (word.text.empty()) return false;
  const auto digits = static_cast<size_t>(std::ranges::count_if(word.text, is_digit));
  const Word part(text, at);
  const bool is_hex =
      part.text.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
  const bool is_number = digits == word.text.size();
  if ((is_hex && part.text.size() >= (digits > 0 ? 7 : 8) && !is_number) ||
      (word.text.starts_with("tmp") && word.text.size() >= 9) ||
      (word.text.size() >= 8 && digits >= 3 && !is_number) ||
      (part.text.size() >= 16 && digits > 0))
    return true;

  constexpr std::array<std::string_view, 14> kLabels = {
      "session", "trace",   "request", "req",     "run", "token", "seed",
      "msg",     "message", "turn",    "counter", "pid", "hash",  "cch"};
  const auto is_label = [&](std::string_view label) {
    return is_id_label(label) || (digits > 0 && std::ranges::count(kLabels, lowercase(label)) > 0);
  };
  const Word label = word.previous();
  return is_label(label.text) || is_label(part.previous().text) ||
         (label.text == "is" && is_label(label.previous().text));
}

}  // namespace reprise
