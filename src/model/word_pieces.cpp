#include "model/word_pieces.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

namespace reprise {
namespace {

constexpr char32_t kWordStart = U'\u2581';

std::u32string code_points(std::string_view text, utf8proc_option_t options) {
  std::u32string points(text.size(), 0);
  const auto decode = [&] {
    const auto size =
        utf8proc_decompose(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                           reinterpret_cast<int32_t*>(points.data()), std::ssize(points), options);
    const bool fits = size <= std::ssize(points);
    points.resize(static_cast<size_t>(std::max<ptrdiff_t>(size, 0)));
    return fits;
  };
  if (!decode()) decode();
  return points;
}

bool is_ideograph(char32_t point) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> kBlocks = {{{0x3400, 0x4DBF},
                                                                     {0x4E00, 0x9FFF},
                                                                     {0xF900, 0xFAFF},
                                                                     {0x20000, 0x2A6DF},
                                                                     {0x2A700, 0x2B81F},
                                                                     {0x2B920, 0x2CEAF},
                                                                     {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(
      kBlocks, [&](const auto& block) { return block.first <= point && point <= block.second; });
}

enum class Part : uint8_t { kIgnored, kSpace, kAlone, kLetter };

Part part_of(char32_t point) {
  if (point == '\t' || point == '\n' || point == '\r') return Part::kSpace;
  const utf8proc_category_t kind = utf8proc_category(static_cast<int32_t>(point));
  if (kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
      kind == UTF8PROC_CATEGORY_CO || kind == UTF8PROC_CATEGORY_MN || point == U'\uFFFD')
    return Part::kIgnored;
  if (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP) return Part::kSpace;
  if (point < 128) return std::ispunct(static_cast<int>(point)) != 0 ? Part::kAlone : Part::kLetter;
  return (kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_PO) || is_ideograph(point)
             ? Part::kAlone
             : Part::kLetter;
}

}  // namespace

WordPieces::WordPieces(const GgufFile& file)
    : unknown_(static_cast<Token>(file.number("tokenizer.ggml.unknown_token_id").value_or(0))) {
  for (Token token = 0; const std::string& spelling : file.texts("tokenizer.ggml.tokens")) {
    const std::u32string piece = code_points(spelling, UTF8PROC_STABLE);
    longest_ = std::max(longest_, piece.size());
    if (piece.starts_with(kWordStart)) {
      starts_.emplace(piece.substr(1), token++);
    } else {
      continuations_.emplace(piece, token++);
    }
  }
}

void WordPieces::append(std::string_view text, Tokens& tokens) const {
  std::u32string word;
  for (const char32_t point : code_points(text, UTF8PROC_DECOMPOSE)) {
    const Part part = part_of(point);
    if (part == Part::kLetter) {
      word += static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(point)));
    } else if (part != Part::kIgnored) {
      append_word(std::exchange(word, {}), tokens);
      if (part == Part::kAlone) append_word({&point, 1}, tokens);
    }
  }
  append_word(word, tokens);
}

// Each piece is the longest that fits. A word that cannot be spelled whole is unknown.
void WordPieces::append_word(std::u32string_view word, Tokens& tokens) const {
  constexpr size_t kLongestWord = 100;
  if (word.size() > kLongestWord) return tokens.push_back(unknown_);
  const size_t before = tokens.size();
  for (const auto* pieces = &starts_; !word.empty(); pieces = &continuations_) {
    std::u32string piece(word.substr(0, longest_));
    while (!piece.empty() && !pieces->contains(piece)) piece.pop_back();
    if (piece.empty()) {
      tokens.resize(before);
      return tokens.push_back(unknown_);
    }
    tokens.push_back(pieces->at(piece));
    word.remove_prefix(piece.size());
  }
}

}  // namespace reprise
