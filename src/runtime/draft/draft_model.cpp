#include "runtime/draft/draft_model.h"

#include <algorithm>
#include <utility>

#include "base/prompt_image.h"

namespace reprise::draft {

void DraftModel::Reader::follow(TokenSpan tokens) {
  constexpr size_t kForGuesses = 64;
  TokenSpan added = tokens.subspan(std::exchange(followed_, tokens.size()));
  if (!sequence_ || added.size() > kLeadIn || known_ + added.size() + kForGuesses > kContext) {
    sequence_.reset();
    sequence_ = engine_.resume({}, {}, {});
    // The first token stays, since attention needs it as a sink.
    tokens_.assign(1, tokens.front());
    known_ = 1;
    computed_ = 0;
    added = tokens.last(std::min(tokens.size() - 1, kLeadIn));
  }
  const size_t right = known_ + common_prefix(TokenSpan(tokens_).subspan(known_), added);
  tokens_.resize(known_);
  tokens_.insert(tokens_.end(), added.begin(), added.end());
  const auto is_foreign = [&](Token token) {
    return is_image_token(token) || std::cmp_greater_equal(token, engine_.info().vocabulary);
  };
  std::ranges::replace_if(tokens_, is_foreign, 0);
  known_ = tokens_.size();
  computed_ = std::min({computed_, right, known_ - 1});
}

// Recurrent state goes back only within its last slice, so that has all guesses again.
Slice DraftModel::Reader::next_slice() {
  const bool recurs = !engine_.info().saves_past_checkpoints;
  const size_t position = recurs ? std::min(computed_, known_) : computed_;
  computed_ = tokens_.size();
  return {.sequence = sequence_.get(),
          .pages = pages_->pages,
          .position = position,
          .tokens = TokenSpan(tokens_).subspan(position),
          .preceding = TokenSpan(tokens_).first(position),
          .outputs = 1,
          .draft_tokens = tokens_.size() - std::max(position, known_),
          .window_pages = pages_->blocks};
}

DraftModel::DraftModel(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {
  while (pages_.size() < std::min(kMostReplies, info().max_sequences))
    pages_.push_back(std::make_shared<const OwnPages>(*engine_, kContext));
}

size_t DraftModel::page_bytes() const {
  return pages_.size() * pages_.front()->all.size() * info().page.bytes;
}

std::unique_ptr<DraftModel::Reader> DraftModel::open() {
  const auto free = std::ranges::find(pages_, 1, &std::shared_ptr<const OwnPages>::use_count);
  return std::unique_ptr<Reader>(free != pages_.end() ? new Reader(*engine_, *free) : nullptr);
}

void DraftModel::catch_up(Reader& reader) {
  constexpr size_t kFew = 8;
  while (reader.computed_ + kFew < reader.known_) {
    Slice slice = reader.next_slice();
    slice.tokens = slice.tokens.first(std::min(slice.tokens.size() - 1, info().max_step_tokens));
    slice.outputs = 0;
    reader.computed_ = slice.position + slice.tokens.size();
    engine_->step({&slice, 1});
  }
}

std::vector<std::optional<Guess>> DraftModel::guess(std::span<Reader* const> readers,
                                                    std::span<Draw> draws) {
  std::vector<Slice> slices;
  slices.reserve(readers.size());
  for (Reader* reader : readers) slices.push_back(reader->next_slice());
  engine_->step(slices);
  engine_->sample(draws);
  std::vector<std::optional<Guess>> guesses(readers.size());
  for (size_t i = 0; i < readers.size(); ++i) {
    guesses[i] = guess_of(draws[i]);
    if (guesses[i]) readers[i]->tokens_.push_back(guesses[i]->token);
  }
  return guesses;
}

}  // namespace reprise::draft
