#include "semantic_cache/words.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/text.h"

namespace reprise::semantic {
namespace {

using Kind = Word::Kind;

constexpr std::string_view kGrammarWords = "of in on at to from for with by as and or can i you";
constexpr std::string_view kNegations =
    "not no non never without none neither nor nothing nobody absence except";
constexpr std::array<std::string_view, 21> kNumberWords = {
    "zero",     "",        "two",     "three",     "four",     "five",     "six",
    "seven",    "eight",   "nine",    "ten",       "eleven",   "twelve",   "thirteen",
    "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty"};
constexpr std::string_view kOtherNumbers =
    "thirty forty fifty sixty seventy eighty ninety hundred thousand million billion half twice "
    "second third fourth fifth ii iii iv vi vii viii ix xi xii xiii xiv xv xvi";
// These words are names in any letter case.
constexpr std::string_view kCalendar =
    "january february march april june july august september october november december monday "
    "tuesday wednesday thursday friday saturday sunday today tomorrow yesterday";

bool is_upper(char c) {
  return c >= 'A' && c <= 'Z';
}

bool is_foreign(char c) {
  return static_cast<unsigned char>(c) > 127;
}

bool is_letter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || is_foreign(c);
}

// The text in plain quotes and dashes, and with contractions written out.
std::string plain_spelling(std::string_view given) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 14> kSpellings{
      {{"\u2019", "'"},
       {"\u2018", "'"},
       {"\u201C", "\""},
       {"\u201D", "\""},
       {"\u2014", ", "},
       {"\u00A0", " "},
       {"\uFEFF", ""},
       {"an't", "an not"},
       {"annot ", "an not "},
       {"won't", "will not"},
       {"n't", " not"},
       {"'re ", " are "},
       {"'m ", " am "},
       {"'ll ", " will "}}};
  std::string text(given);
  for (const auto& [from, to] : kSpellings) {
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
      text.replace(at, from.size(), to);
  }
  return text;
}

std::string stem_of(std::string word) {
  for (const std::string_view ending : {"ing", "ed", "es", "s", "e"}) {
    if (word.size() > ending.size() + 2 && word.ends_with(ending)) {
      word.resize(word.size() - ending.size());
      break;
    }
  }
  return word;
}

// The length of the word that `text` starts with: a flag or a signed number too, and what a point
// or a slash joins.
size_t word_size(std::string_view text) {
  size_t size = std::min(text.find_first_not_of('-'), text.size());
  if (size + 1 < text.size() && text[size] == '.' && is_digit(text[size + 1])) ++size;
  while (size < text.size() && is_letter(text[size])) {
    ++size;
    const bool goes_on = size + 1 < text.size() && is_letter(text[size + 1]);
    if (goes_on && (text[size] == '.' || text[size] == '/' ||
                    (text[size] == ',' && is_digit(text[size - 1]) && is_digit(text[size + 1]))))
      ++size;
  }
  return size;
}

// Some punctuation is an operator beside a number or a variable.
bool is_sign(std::string_view text, size_t at) {
  if (std::string_view("+*/^<>=%$#@&|~\\[]{}").find(text[at]) != std::string_view::npos)
    return true;
  const std::string_view before = trim_end(text.substr(0, at));
  const bool follows_term =
      !before.empty() &&
      (is_digit(before.back()) || before.back() == ')' ||
       (is_letter(before.back()) && (before.size() == 1 || !is_letter(before[before.size() - 2]))));
  const std::string_view after = text.substr(at + 1, 2);
  const bool joins_word = after.size() == 2 && std::ranges::all_of(after, [](unsigned char c) {
                            return std::isalpha(c) != 0;
                          });
  return (text[at] == '-' && follows_term && !joins_word) ||
         (text[at] == '!' && (follows_term || after.starts_with('=')));
}

Word classify(std::string_view given, bool starts_sentence) {
  const std::string text = lowercase(given);
  const std::string_view bare = given.substr(std::min(given.find_first_not_of("-."), given.size()));
  if (!bare.empty() && is_digit(bare.front())) return {text, std::string(given), Kind::kNumber};
  if (const auto* word = std::ranges::find(kNumberWords, text); word != kNumberWords.end())
    return {text, std::to_string(word - kNumberWords.begin()), Kind::kNumber};
  if (is_among(text, kOtherNumbers)) return {text, text, Kind::kNumber};
  if (bare.size() < given.size()) return {text, std::string(given), Kind::kLiteral};
  if (std::ranges::any_of(given, [](char c) {
        return std::isalpha(static_cast<unsigned char>(c)) == 0 || is_foreign(c);
      }))
    return {text, text, Kind::kLiteral};
  // With no vowel, a word is an abbreviation.
  if (text.size() > 1 && text.find_first_of("aeiouy") == std::string::npos)
    return {text, text, Kind::kLiteral};
  if (is_among(text, kNegations)) return {text, "not", Kind::kNegation};
  const bool is_name = std::ranges::any_of(given.substr(starts_sentence ? 1 : 0), is_upper);
  if ((is_name && given != "I") || is_among(text, kCalendar))
    return {text, stem_of(text), Kind::kName};
  return {text, stem_of(text), is_among(text, kGrammarWords) ? Kind::kGrammar : Kind::kPlain};
}

// The word after a number says what it counts. In a short one, letter case may too.
void note_unit(std::string_view given, Word& word) {
  constexpr size_t kLongestSymbol = 4;
  if (word.kind != Kind::kPlain && word.kind != Kind::kName && word.kind != Kind::kLiteral) return;
  word.kind = Kind::kLiteral;
  if (given.size() <= kLongestSymbol && lowercase(given) != given) word.stem = given;
}

}  // namespace

bool is_among(std::string_view word, std::string_view list) {
  for (size_t at = 0; at < list.size();) {
    const size_t end = std::min(list.find(' ', at), list.size());
    if (list.substr(at, end - at) == word) return true;
    at = end + 1;
  }
  return false;
}

std::vector<Word> read_words(std::string_view given) {
  const std::string text = plain_spelling(given);
  std::vector<Word> words;
  bool starts_sentence = true;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = std::string_view(text).substr(at);
    size_t size = rest.front() == '-' && at > 0 && is_letter(text[at - 1]) ? 0 : word_size(rest);
    if (size > 0 && !is_letter(rest[size - 1])) size = 0;
    if (size > 0) {
      const bool follows_number = at > 1 && text[at - 1] == ' ' && !words.empty() &&
                                  words.back().kind == Kind::kNumber && is_letter(text[at - 2]);
      // "No, it is not" negates once.
      if (!starts_sentence || lowercase(rest.substr(0, 3)) != "no,")
        words.push_back(classify(rest.substr(0, size), starts_sentence));
      if (follows_number) note_unit(rest.substr(0, size), words.back());
      starts_sentence = false;
    } else if (is_sign(text, at)) {
      words.push_back({{rest.front()}, {rest.front()}, Kind::kSign});
    } else {
      starts_sentence |= std::string_view(".?!:\n").find(rest.front()) != std::string_view::npos;
    }
    at += std::max<size_t>(size, 1);
  }
  return words;
}

}  // namespace reprise::semantic
