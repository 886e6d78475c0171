#include "support/driver.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace reprise::testing {

Driver::Driver(Engine& engine, Tokens tokens)
    : engine_(engine),
      tokens_(std::move(tokens)),
      own_(engine, tokens_.size()),
      sequence_(engine.resume({}, {}, {})),
      logits_(tokens_.size() * engine.info().vocabulary) {
  // As F16 these bytes are not numbers, so reading a position that was never written shows.
  own_.store->upload(own_.all, 0,
                     std::vector(own_.all.size() * engine.info().page.bytes, std::byte{0xFF}));
}

void Driver::share(const Driver& other, size_t pages) {
  position_ = pages * engine_.info().page.tokens;
  std::copy_n(other.own_.all.begin(), pages, own_.all.begin());
  std::copy_n(other.own_.blocks.begin(), pages * engine_.info().checkpoint.block_pages,
              &own_.all[own_.pages.size()]);
  std::copy_n(other.logits_.begin(), position_ * engine_.info().vocabulary, logits_.begin());
}

std::vector<float> Driver::ask_head(Token token, size_t ahead) {
  std::vector<float> logits(engine_.info().vocabulary);
  const Slice slice{.sequence = sequence_.get(),
                    .pages = own_.pages,
                    .position = position_ + ahead,
                    .tokens = {&token, 1},
                    .outputs = 1,
                    .logits = logits};
  engine_.draft({&slice, 1});
  return logits;
}

std::vector<std::byte> Driver::trimmed_page(size_t tokens) {
  std::vector<std::byte> bytes(engine_.info().page.bytes);
  own_.store->trim(own_.pages.first(1), tokens, false);
  own_.store->download(own_.pages.first(1), 0, bytes);
  return bytes;
}

void Driver::save() {
  sequence_->save_pages(own_.pages, std::exchange(saved_, position_), position_);
  if (!own_.checkpoint.empty()) sequence_->save_checkpoint(own_.checkpoint, position_);
}

void Driver::save_within(Slice& slice, size_t length) {
  snapshot_ = {saved_ = length, own_.checkpoint};
  slice.snapshots = {&snapshot_, 1};
}

void Driver::come_back() {
  position_ = saved_;
  sequence_ = engine_.resume({TokenSpan(tokens_).first(position_)}, own_.pages, own_.checkpoint);
}

Slice Driver::take(size_t count) {
  const size_t vocabulary = engine_.info().vocabulary;
  const size_t first = std::exchange(position_, position_ + count);
  const CheckpointShape& shape = engine_.info().checkpoint;
  window_.assign(own_.blocks.begin(), own_.blocks.end());
  std::fill_n(window_.begin(), shape.first_block(first) * shape.block_pages, nullptr);
  return {.sequence = sequence_.get(),
          .pages = own_.pages,
          .position = first,
          .tokens = TokenSpan(tokens_).subspan(first, count),
          .preceding = TokenSpan(tokens_).first(first),
          .outputs = count,
          .logits = std::span(logits_).subspan(first * vocabulary, count * vocabulary),
          .window_pages = window_};
}

Slice Driver::draft(size_t count, size_t right) {
  Slice slice = take(count);
  position_ -= count - right;
  draft_.assign(slice.tokens.begin(), slice.tokens.end());
  for (Token& token : std::span(draft_).subspan(right)) token = token == 0 ? 1 : 0;
  slice.tokens = draft_;
  slice.draft_tokens = count - 1;
  return slice;
}

const std::vector<float>& Driver::run(size_t count) {
  for (const size_t end = position_ + count; position_ < end;) {
    const Slice slice = take(std::min(end - position_, engine_.info().max_step_tokens));
    engine_.step({&slice, 1});
  }
  return logits_;
}

float largest_difference(std::span<const float> a, std::span<const float> b) {
  float largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const float difference = std::abs(a[i] - b[i]);
    largest = std::isnan(difference) ? std::numeric_limits<float>::infinity()
                                     : std::max(largest, difference);
  }
  return largest;
}

}  // namespace reprise::testing
