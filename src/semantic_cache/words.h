// Cuts a question into the words that matter for comparing it with another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::semantic {

struct Word {
  enum class Kind : uint8_t {
    kPlain,
    /// A function word, such as a preposition.
    kGrammar,
    kNegation,
    /// A word with a capital inside a sentence.
    kName,
    /// Code, a path, or letters of another script.
    kLiteral,
    /// An operator, or the like.
    kSign,
    kNumber,
  };

  /// The word in lower case, and with a contraction written out.
  std::string text;
  /// The same for a word's usual forms. A number's is in digits, and a literal's is as it was
  /// given.
  std::string stem;
  Kind kind = Kind::kPlain;
};

/// A text's words, without its punctuation.
std::vector<Word> read_words(std::string_view text);

/// Whether `word` is in a list that has a space between its words.
bool is_among(std::string_view word, std::string_view list);

}  // namespace reprise::semantic
