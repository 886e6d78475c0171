#include "semantic_cache/wording.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "semantic_cache/order.h"
#include "semantic_cache/words.h"

namespace reprise::semantic {
namespace {

using Words = std::vector<Word>;

// The embedder and the verifier know English alone.
bool is_english(const Words& words) {
  constexpr std::string_view kCommon =
      "the what whats how why which who when where of to for from with about and you your my this "
      "that it is are can does should";
  return std::ranges::any_of(words, [&](const Word& word) { return is_among(word.text, kCommon); });
}

std::vector<std::string> stems_of(const Words& words, Word::Kind kind) {
  std::vector<std::string> stems;
  for (const Word& word : words) {
    if (word.kind == kind) stems.push_back(word.stem);
  }
  return stems;
}

bool has_stem(const Words& words, const std::string& stem) {
  return std::ranges::find(words, stem, &Word::stem) != words.end();
}

bool lacks_any(const Words& words, const Words& other, Word::Kind kind) {
  return std::ranges::any_of(
      other, [&](const Word& word) { return word.kind == kind && !has_stem(words, word.stem); });
}

// What is quoted is what is asked about, letter for letter.
bool lacks_quotation(std::string_view text, std::string_view other) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kQuotes{
      {{"\"", "\""}, {"`", "`"}, {"\u201C", "\u201D"}, {" '", "'"}}};
  for (const auto& [open, close] : kQuotes) {
    for (size_t at = 0; (at = other.find(open, at)) != std::string_view::npos;) {
      at += open.size();
      const size_t end = other.find(close, at);
      if (end == std::string_view::npos) break;
      if (text.find(trim(other.substr(at, end - at))) == std::string_view::npos) return true;
      at = end + close.size();
    }
  }
  return false;
}

// The operators in order, each with its operands, and then all brackets with what they enclose.
std::string formulas_of(const Words& words, std::string_view text) {
  std::string formulas;
  for (size_t at = 0; at < words.size(); ++at) {
    const auto is_sign = [&](size_t i) {
      return i < words.size() && words[i].kind == Word::Kind::kSign;
    };
    if (is_sign(at) || (words[at].text.size() == 1 && (is_sign(at - 1) || is_sign(at + 1))))
      formulas += words[at].text;
  }
  if (formulas.empty()) return formulas;
  for (size_t depth = 0; const char c : text) {
    depth += c == '(' ? 1 : 0;
    if (depth > 0 && c != ' ') formulas += c;
    depth -= c == ')' && depth > 0 ? 1 : 0;
  }
  return formulas;
}

// No two sides of a row mean the same, though the verifier may think so.
bool are_of_other_sides(const std::string& a, const std::string& b) {
  static const std::vector<std::vector<std::string_view>> rows{
      {"when", "where", "why", "who"},
      {"is are am", "was were", "will"},
      {"do does", "did", "will"},
      {"can could may", "must", "should"},
      {"i my me", "he his him", "she her", "they their them"},
      {"before", "after", "during"},
      {"more most", "less least fewer"},
      {"all every", "some"},
      {"and", "or"}};
  return std::ranges::any_of(rows, [&](const auto& sides) {
    const auto side_of = [&](const std::string& word) {
      return std::ranges::find_if(sides, [&](auto side) { return is_among(word, side); });
    };
    return side_of(a) != sides.end() && side_of(b) != sides.end() && side_of(a) != side_of(b);
  });
}

// Opposites by their prefix, such as "encrypt" and "decrypt", or "safe" and "unsafe".
bool differ_in_prefix(std::string_view a, std::string_view b) {
  constexpr size_t kLeastRoot = 4;
  const auto is_prefix = [](std::string_view start) {
    return start.empty() ||
           is_among(start,
                    "a an anti de dis down en ex hyper hypo il im in ir macro max micro min "
                    "mis non out over post pre re sub super un under up");
  };
  for (size_t root = common_suffix_size(a, b); root >= kLeastRoot; --root) {
    if (is_prefix(a.substr(0, a.size() - root)) && is_prefix(b.substr(0, b.size() - root)))
      return true;
  }
  return false;
}

// Other words that look alike, such as "prednisone" and "prednisolone", but not "create" and
// "creation".
bool only_look_alike(std::string_view a, std::string_view b) {
  constexpr size_t kLeastCommon = 3;
  const size_t head = common_prefix_size(a, b);
  const size_t tail = common_suffix_size(a.substr(head), b.substr(head));
  const auto is_ending = [](std::string_view rest) {
    return rest.empty() ||
           is_among(rest, "able al ally ation e ed er es ied ies ing ion ive ize ly ment s y");
  };
  for (size_t root = head; root >= kLeastCommon; --root) {
    if (is_ending(a.substr(root)) && is_ending(b.substr(root))) return false;
  }
  constexpr size_t kLongestEnding = 5;
  return (head > 0 || tail >= kLongestEnding) && head + tail >= kLeastCommon &&
         5 * (head + tail) >= 3 * std::min(a.size(), b.size()) + 2;
}

// In a question about language, the very words are the subject, and not only their meaning.
bool is_about_language(const Words& words) {
  constexpr std::string_view kCues =
      "translate translation spell spelling grammar grammatical proofread rephrase rewrite polite "
      "pronounce rhyme rhymes synonym synonyms antonym word letters mean";
  return std::ranges::any_of(words, [&](const Word& word) { return is_among(word.text, kCues); });
}

// The text without its first capital and its last mark.
std::string as_typed(std::string_view text) {
  text = trim(text.substr(0, text.find_last_not_of(".?! ") + 1));
  return lowercase(text.substr(0, 1)).append(text.substr(text.empty() ? 0 : 1));
}

Words own_words(Words words, const Words& other) {
  std::erase_if(words, [&](const Word& word) { return has_stem(other, word.stem); });
  return words;
}

// Whether a word that only one question has opposes a word that only the other has.
bool have_opposites(const Words& a, const Words& b) {
  const Words only_a = own_words(a, b);
  const Words only_b = own_words(b, a);
  // Among many new words, some look alike by chance.
  const bool are_few = only_a.size() + only_b.size() <= 4;
  for (const Word& one : only_a) {
    for (const Word& other : only_b) {
      if (are_of_other_sides(one.text, other.text) || differ_in_prefix(one.stem, other.stem) ||
          (are_few && only_look_alike(one.text, other.text)))
        return true;
    }
  }
  return false;
}

bool starts_sentence(std::string_view text, size_t at) {
  return at == 0 || text[at - 1] == '\n' ||
         (at >= 2 && text[at - 1] == ' ' &&
          std::string_view(".?!").find(text[at - 2]) != std::string_view::npos);
}

}  // namespace

const char* compare_wording(std::string_view a, std::string_view b) {
  using enum Word::Kind;
  const Words one = read_words(a);
  const Words other = read_words(b);
  const auto differ_in = [&](Word::Kind kind) {
    return lacks_any(one, other, kind) || lacks_any(other, one, kind);
  };
  if (stems_of(one, kNumber) != stems_of(other, kNumber)) return "number";
  if (differ_in(kLiteral) || lacks_quotation(a, b) || lacks_quotation(b, a) ||
      formulas_of(one, a) != formulas_of(other, b))
    return "literal";
  if ((is_about_language(one) || is_about_language(other)) && as_typed(a) != as_typed(b))
    return "literal";
  if (differ_in(kName)) return "name";
  if (stems_of(one, kNegation) != stems_of(other, kNegation)) return "negation";
  if (have_opposites(one, other)) return "opposite";
  if (differ_in_order(one, other)) return "order";
  if (!(is_english(one) || is_english(other)) && !have_same_words(a, b)) return "language";
  return nullptr;
}

bool have_same_words(std::string_view a, std::string_view b) {
  const auto spelled_out = [](std::string_view text) {
    std::vector<std::string> words;
    for (Word& word : read_words(text)) {
      const bool is_short_is = word.text == "s" && !words.empty() &&
                               is_among(words.back(), "what who how where it that there");
      if (word.text == "whats") words.emplace_back("what");
      words.push_back(is_short_is || word.text == "whats" ? "is" : std::move(word.text));
      if (is_among(words.back(), "please thanks")) words.pop_back();
    }
    return words;
  };
  return spelled_out(a) == spelled_out(b);
}

void drop_common_sentences(std::string_view& a, std::string_view& b) {
  size_t head = common_prefix_size(a, b);
  while (!starts_sentence(a, head)) --head;
  a.remove_prefix(head);
  b.remove_prefix(head);
  size_t tail = common_suffix_size(a, b);
  while (tail > 0 && !(starts_sentence(a, a.size() - tail) && starts_sentence(b, b.size() - tail)))
    --tail;
  a = trim(a.substr(0, a.size() - tail));
  b = trim(b.substr(0, b.size() - tail));
}

}  // namespace reprise::semantic
