#include "support/driver.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace reprise::testing {

Driver::Driver(Engine& engine, Tokens tokens)
    : engine_(engine),
      tokens_(std::move(tokens)),
      sequence_(engine.resume({}, {}, {})),
      logits_(tokens_.size() * engine.info().vocabulary) {
  const EngineInfo& info = engine.info();
  const size_t pages = info.page.pages_for(tokens_.size());
  const size_t blocks = pages * info.checkpoint.block_pages;
  table_.resize(pages + blocks + ceil_div(info.checkpoint.most_bytes(), info.page.bytes));
  memory_ = reserve_memory(table_.size() * info.page.bytes);
  // As F16 these bytes are not numbers, so reading a position that was never written shows.
  std::memset(memory_.get(), 0xFF, table_.size() * info.page.bytes);
  for (size_t i = 0; i < table_.size(); ++i) table_[i] = memory_.get() + (i * info.page.bytes);
  pages_ = PageTable(table_).first(pages);
  blocks_ = PageTable(table_).subspan(pages, blocks);
  checkpoint_ = PageTable(table_).subspan(pages + blocks);
}

void Driver::share(const Driver& other, size_t pages) {
  position_ = pages * engine_.info().page.tokens;
  std::copy_n(other.table_.begin(), pages, table_.begin());
  std::copy_n(other.blocks_.begin(), pages * engine_.info().checkpoint.block_pages,
              &table_[pages_.size()]);
  std::copy_n(other.logits_.begin(), position_ * engine_.info().vocabulary, logits_.begin());
}

void Driver::save() {
  sequence_->save_pages(pages_, std::exchange(saved_, position_), position_);
  if (!checkpoint_.empty()) sequence_->save_checkpoint(checkpoint_, position_);
}

void Driver::come_back() {
  position_ = saved_;
  sequence_ = engine_.resume({TokenSpan(tokens_).first(position_)}, pages_, checkpoint_);
}

Slice Driver::take(size_t count) {
  const size_t vocabulary = engine_.info().vocabulary;
  const size_t first = std::exchange(position_, position_ + count);
  const CheckpointShape& shape = engine_.info().checkpoint;
  window_.assign(blocks_.begin(), blocks_.end());
  std::fill_n(window_.begin(), shape.first_block(first) * shape.block_pages, nullptr);
  return {.sequence = sequence_.get(),
          .pages = pages_,
          .position = first,
          .tokens = TokenSpan(tokens_).subspan(first, count),
          .logits = std::span(logits_).subspan(first * vocabulary, count * vocabulary),
          .window_pages = window_};
}

Slice Driver::guess(size_t count, size_t right) {
  Slice slice = take(count);
  position_ -= count - right;
  draft_.assign(slice.tokens.begin(), slice.tokens.end());
  for (Token& token : std::span(draft_).subspan(right)) token = token == 0 ? 1 : 0;
  slice.tokens = draft_;
  slice.guesses = count - 1;
  return slice;
}

const std::vector<float>& Driver::run(size_t count) {
  for (const size_t end = position_ + count; position_ < end;) {
    const Slice slice = take(std::min(end - position_, engine_.info().max_step_tokens));
    engine_.step({&slice, 1});
  }
  return logits_;
}

bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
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
