// Token ids, and the views of KV pages that pass between the cache and an engine.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace reprise {

using Token = int32_t;
using Tokens = std::vector<Token>;
using TokenSpan = std::span<const Token>;

/// A sequence's pages in order of position. What the bytes mean is the engine's business.
using PageTable = std::span<std::byte* const>;

constexpr size_t ceil_div(size_t value, size_t divisor) {
  return (value + divisor - 1) / divisor;
}

/// The size of a page, which holds the KV state of `tokens` consecutive positions.
struct PageShape {
  size_t tokens = 0;
  size_t bytes = 0;

  size_t pages_for(size_t length) const { return ceil_div(length, tokens); }
};

inline size_t common_prefix(TokenSpan a, TokenSpan b) {
  return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace reprise
