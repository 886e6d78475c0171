#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/layers/connection.h"

namespace reprise::layers {

/// A model's multi-token prediction head: one more layer, which guesses the next token from a
/// token's embedding and the last hidden state of the token before it.
///
/// Its keys and values depend only on the tokens so far, so they are cached in the same pages as
/// the model's. The hidden state that the next token needs is recurrent state.
class DraftHead {
 public:
  /// `site` has the model's own residual, which the head uses once the model has done with it.
  DraftHead(Loader& loader, const Site& site);

  /// The model leaves its last hidden state here. It is carried through `remember`.
  Tensor hidden() const { return hidden_; }

  /// Starts either kind of step, while the residual is the tokens' embeddings.
  void take_embeddings(Backend& ops) const;
  /// Ends a step of the model, by storing the head's keys and values for all its `slices`.
  void remember(Step& step, std::span<const Slice> slices);

  /// As `Engine::can_draft`.
  bool can_draft(const Sequence& sequence, size_t position) const {
    return row_of(&sequence, position).has_value();
  }
  /// Runs a step of the head alone, and returns its last hidden state.
  Tensor draft(Step& step, std::span<const Slice> slices);

 private:
  // The rows of `hidden_` that one sequence has. The first is for its tokens up to `length`.
  struct Held {
    const Sequence* sequence;
    size_t length;
    size_t first_row;
    size_t rows;
  };

  std::optional<size_t> row_of(const Sequence* sequence, size_t length) const;
  void hold(std::span<const Slice> slices);
  void join(Backend& ops) const;

  float epsilon_;
  Tensor residual_, hidden_, earlier_, joined_, update_;
  VectorId embedding_norm_, hidden_norm_, final_norm_;
  Linear join_;
  Convolution delay_;
  std::unique_ptr<Connection> before_attention_, before_feed_forward_;
  std::unique_ptr<AttendingBlock> attention_;
  std::unique_ptr<Block> feed_forward_;
  std::vector<Held> held_;
  std::vector<size_t> rows_;
};

}  // namespace reprise::layers
