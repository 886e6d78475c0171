#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/draw.h"
#include "runtime/constraint.h"

namespace reprise {

/// What one reply's draws depend on from token to token. The same settings, prompt and logits give
/// the same tokens.
class Sampler {
 public:
  Sampler(Sampling settings, TokenSpan prompt, size_t vocabulary,
          std::shared_ptr<Constraint> constraint = nullptr);

  /// Does the slow part of `next` ahead, while the engine computes. It leaves any failure to
  /// `next`.
  void prepare();
  /// The next token's draw, which is valid until `accept`. Throws RequestError if the constraint
  /// fails.
  Draw next(size_t row);
  /// Throws Error if a draw that has been run has none.
  static const Sample& result_of(const Draw& draw);
  /// Takes in a draw that has been run. Throws as `next` and `result_of` do.
  const Sample& accept(const Draw& draw);

  size_t generated() const { return generated_; }
  /// The next tokens as far as the constraint leaves only one text, in one way to cut that.
  Tokens forced_tokens() const { return constraint_ ? constraint_->forced_tokens() : Tokens(); }
  /// A draw for a draft model, of the token that is `ahead` of the next. It has that token's random
  /// number, so that a model with the same logits would draw the same.
  Draw draw_for_draft(size_t ahead) const {
    return {.settings = &draft_settings_, .counter = generated_ + ahead};
  }

 private:
  struct Uses {
    size_t in_prompt = 0;
    size_t generated = 0;
  };

  void count(Token token, size_t Uses::* where);

  Sampling settings_;
  Sampling draft_settings_;
  size_t vocabulary_;
  std::shared_ptr<Constraint> constraint_;
  size_t generated_ = 0;
  /// The tokens that the penalties count.
  std::unordered_map<Token, Uses> counts_;
  /// The same tokens in their order, if there is a penalty window.
  std::deque<Token> window_;

  // What the next `Draw` points to.
  std::vector<Penalty> penalties_;
  std::vector<uint32_t> mask_;
};

}  // namespace reprise
