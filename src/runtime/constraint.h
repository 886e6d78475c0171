// Constrained decoding, by llguidance.
#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "base/tokens.h"
#include "model/tokenizer.h"

struct RepriseMatcher;
struct RepriseVocabulary;

namespace reprise {

/// One reply's way through a grammar. Its calls throw RequestError at a dead end.
class Constraint {
 public:
  Constraint copy() const;

  /// The tokens that may come next, as `Draw::mask`.
  std::vector<uint32_t> mask(size_t vocabulary);
  void accept(Token token);
  /// The longest tokens that spell the text which must come next. It never throws.
  Tokens forced_tokens() const;

 private:
  friend class GrammarCompiler;
  explicit Constraint(RepriseMatcher* matcher);

  std::unique_ptr<RepriseMatcher, void (*)(RepriseMatcher*)> matcher_;
};

/// Safe to use from any thread. It indexes the vocabulary when it is first used.
class GrammarCompiler {
 public:
  /// One of `ends` may follow wherever a grammar may end.
  GrammarCompiler(const Tokenizer& tokenizer, Tokens ends);

  /// The grammar is in llguidance's Lark syntax, and names markers by their ids. Throws Error with
  /// the reason if it does not compile.
  Constraint compile(std::string_view grammar);

 private:
  void index_vocabulary();

  const Tokenizer& tokenizer_;
  Tokens ends_;
  std::mutex mutex_;
  std::unique_ptr<RepriseVocabulary, void (*)(RepriseVocabulary*)> vocabulary_;
};

}  // namespace reprise
