#include "support/driver.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace reprise::testing {

Driver::Driver(Engine& engine, Tokens tokens)
    : engine_(engine),
      tokens_(std::move(tokens)),
      pages_(engine.info().page.pages_for(tokens_.size())),
      sequence_(engine.resume({}, 0, {})),
      logits_(tokens_.size() * engine.info().vocabulary) {
  const size_t bytes = engine.info().page.bytes;
  memory_ = reserve_memory(pages_.size() * bytes);
  // As F16 these bytes are not numbers, so reading a position that was never written shows.
  std::memset(memory_.get(), 0xFF, pages_.size() * bytes);
  for (size_t i = 0; i < pages_.size(); ++i) pages_[i] = memory_.get() + (i * bytes);
}

Slice Driver::take(size_t count) {
  const size_t vocabulary = engine_.info().vocabulary;
  const size_t first = std::exchange(position_, position_ + count);
  return {sequence_.get(), pages_, first, TokenSpan(tokens_).subspan(first, count),
          std::span(logits_).subspan(first * vocabulary, count * vocabulary)};
}

const std::vector<float>& Driver::finish() {
  while (remaining() > 0) {
    const Slice slice = take(std::min(remaining(), engine_.info().max_step_tokens));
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
