#include "runtime/constraint.h"

#include <reprise_bridge.h>

#include <array>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace reprise {
namespace {

// On one line, and without the library's quotes of a grammar that no user has seen.
std::string brief(const std::string& reason) {
  constexpr size_t kLongest = 300;
  std::istringstream lines(reason.substr(reason.starts_with("at ") ? reason.find(": ") + 2 : 0));
  std::string text;
  for (std::string line; std::getline(lines, line) && line.find(" | ") == std::string::npos;) {
    if (line.find_first_not_of(" ^") != std::string::npos) text.append(trim(line)).append(" ");
  }
  return std::string(trim(text).substr(0, kLongest));
}

[[noreturn]] void refuse_schema(const std::string& reason) {
  throw RequestError(Fault::kInvalid, "",
                     "the schema or grammar allows no way on from here, or is too complex: {}",
                     brief(reason));
}

}  // namespace

Constraint::Constraint(RepriseMatcher* matcher) : matcher_(matcher, reprise_matcher_free) {}

Constraint Constraint::copy() const {
  return Constraint(reprise_matcher_copy(matcher_.get()));
}

std::vector<uint32_t> Constraint::mask(size_t vocabulary) {
  std::vector<uint32_t> words(ceil_div(vocabulary, 32));
  std::string reason;
  if (!reprise_matcher_mask(matcher_.get(), words.data(), words.size(), reprise_assign, &reason))
    refuse_schema(reason);
  return words;
}

void Constraint::accept(Token token) {
  std::string reason;
  if (!reprise_matcher_accept(matcher_.get(), static_cast<uint32_t>(token), reprise_assign,
                              &reason))
    refuse_schema(reason);
}

Tokens Constraint::forced_tokens() const {
  constexpr size_t kMost = 32;
  std::array<uint32_t, kMost> tokens{};
  return {tokens.data(),
          tokens.data() + reprise_matcher_forced(matcher_.get(), tokens.data(), kMost)};
}

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, Tokens ends)
    : tokenizer_(tokenizer),
      ends_(std::move(ends)),
      vocabulary_(nullptr, reprise_vocabulary_free) {}

Constraint GrammarCompiler::compile(std::string_view grammar) {
  index_vocabulary();
  std::string reason;
  RepriseMatcher* matcher = reprise_matcher_new(vocabulary_.get(), grammar.data(), grammar.size(),
                                                reprise_assign, &reason);
  if (matcher == nullptr) throw Error("{}", brief(reason));
  return Constraint(matcher);
}

void GrammarCompiler::index_vocabulary() {
  const std::scoped_lock lock(mutex_);
  if (vocabulary_) return;
  if (ends_.empty()) throw Error("the model has no token that ends a reply");
  std::vector<ReprisePiece> pieces;
  for (Token token = 0; std::cmp_less(token, tokenizer_.size()); ++token) {
    const std::string& piece = tokenizer_.piece(token);
    const std::optional<Marker> marker = tokenizer_.markers().match(piece);
    pieces.push_back({piece.data(), piece.size(),
                      tokenizer_.is_control(token) || (marker && marker->token == token)});
  }
  const std::vector<uint32_t> ends(ends_.begin(), ends_.end());
  std::string reason;
  vocabulary_.reset(reprise_vocabulary_new(pieces.data(), pieces.size(), ends.data(), ends.size(),
                                           reprise_assign, &reason));
  if (!vocabulary_) throw Error("{}", brief(reason));
}

}  // namespace reprise
