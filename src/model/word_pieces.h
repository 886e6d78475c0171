#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/tokens.h"
#include "model/gguf_file.h"

namespace reprise {

/// The tokenizer of an uncased BERT. libllama has one too, which drops Hangul's letters and
/// Devanagari's vowels, and splits words that BERT takes as unknown. Safe to use from any thread.
class WordPieces {
 public:
  /// `file` is from `import_encoder`.
  explicit WordPieces(const GgufFile& file);

  /// Takes valid UTF-8. Special tokens that are spelled in it stay text.
  void append(std::string_view text, Tokens& tokens) const;

 private:
  void append_word(std::u32string_view word, Tokens& tokens) const;

  std::unordered_map<std::u32string, Token> starts_;
  std::unordered_map<std::u32string, Token> continuations_;
  size_t longest_ = 0;
  Token unknown_;
};

}  // namespace reprise
