#include "runtime/constraint.h"

#include <reprise_bridge.h>

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace reprise {
namespace {

// The library goes on with the whole grammar.
std::string first_line(const std::string& reason) {
  constexpr size_t kLongest = 300;
  return reason.substr(0, std::min(reason.find('\n'), kLongest));
}

}  // namespace

Constraint::Constraint(RepriseMatcher* matcher) : matcher_(matcher, reprise_matcher_free) {}

Constraint Constraint::copy() const {
  return Constraint(reprise_matcher_copy(matcher_.get()));
}

void Constraint::mask(std::span<float> logits) {
  std::string reason;
  if (!reprise_matcher_mask(matcher_.get(), logits.data(), logits.size(), reprise_assign, &reason))
    throw Error("the schema could not be enforced: {}", first_line(reason));
}

void Constraint::accept(Token token) {
  std::string reason;
  if (!reprise_matcher_accept(matcher_.get(), static_cast<uint32_t>(token), reprise_assign,
                              &reason))
    throw Error("the schema could not be enforced: {}", first_line(reason));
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
  if (matcher == nullptr) throw Error("{}", first_line(reason));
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
  if (!vocabulary_) throw Error("{}", first_line(reason));
}

}  // namespace reprise
