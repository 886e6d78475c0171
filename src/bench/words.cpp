#include "bench/words.h"

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "model/gguf_file.h"

namespace reprise::bench {

RandomWords::RandomWords(const std::filesystem::path& model) {
  const std::vector<std::string> spellings = GgufFile(model).texts("tokenizer.ggml.tokens");
  // SentencePiece and byte-level BPE each have a sign for a space. Words that open with one stay
  // apart when their text is tokenised, and a vocabulary of bytes has only letters.
  for (const std::string_view space : {"\u2581", "\u0120", ""}) {
    for (size_t id = 0; id < spellings.size(); ++id) {
      if (!spellings[id].starts_with(space)) continue;
      const std::string letters = spellings[id].substr(space.size());
      if (!letters.empty() &&
          std::ranges::all_of(letters, [](char c) { return c >= 'a' && c <= 'z'; }))
        words_.push_back({static_cast<Token>(id), space.empty() ? letters : " " + letters});
    }
    if (!words_.empty()) break;
  }
  if (words_.empty()) throw Error("{} has no words in its vocabulary", model.string());

  // A reply that repeated one word would find its experts in the CPU's cache at every step.
  constexpr size_t kReplyWords = 128;
  for (const Token token : tokens(kReplyWords)) bias_[std::to_string(token)] = 100;
}

Tokens RandomWords::tokens(size_t count) {
  Tokens tokens(count);
  for (Token& token : tokens) token = pick().token;
  return tokens;
}

std::string RandomWords::text(size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += pick().text;
  return text;
}

Json RandomWords::reply_of(size_t count) const {
  return {{"max_tokens", count}, {"temperature", 2}, {"logit_bias", bias_}};
}

}  // namespace reprise::bench
