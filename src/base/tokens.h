// Token ids, and the views of KV pages that pass between the cache and an engine.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace reprise {

using Token = int32_t;
using Tokens = std::vector<Token>;
using TokenSpan = std::span<const Token>;

/// The most earlier tokens whose ids a model reads beside a token's own.
constexpr size_t kPrecedingTokens = 7;

/// A token's rotary position in time, height and width. For text, the three are equal.
using Coordinates = std::array<size_t, 3>;

/// Tokens from a sequence's start. State is shared only between prefixes of one namespace.
struct Prefix {
  TokenSpan tokens;
  std::string_view cache_namespace;

  Prefix first(size_t count) const { return {tokens.first(count), cache_namespace}; }
};

/// A page of a `PageStore`. It may be in a device's memory, so only its store and its engine can
/// reach its bytes, whose meaning is the engine's business.
using PageId = struct OpaquePage*;

/// A sequence's pages in order of position.
using PageTable = std::span<const PageId>;

/// Where a token's state stands.
struct PagePlace {
  PageTable pages;
  size_t position = 0;
};

constexpr size_t ceil_div(size_t value, size_t divisor) {
  return (value + divisor - 1) / divisor;
}

/// The size of a page, which holds the KV state of `tokens` consecutive positions.
struct PageShape {
  size_t tokens = 0;
  size_t bytes = 0;

  size_t pages_for(size_t length) const { return ceil_div(length, tokens); }
};

/// The size of the state that cannot be cut by token: that of recurrent and sliding-window layers.
/// A model that has any resumes only where a checkpoint of it was saved.
struct CheckpointShape {
  size_t fixed_bytes = 0;
  size_t window = 0;
  size_t window_token_bytes = 0;
  /// If not zero, the engine computes sliding-window layers straight on pages of the cache, and a
  /// block of so many holds them for as many tokens as a page has. Checkpoints and sequences then
  /// share whole blocks. Otherwise each checkpoint has its own copy of its window.
  size_t block_pages = 0;
  size_t block_tokens = 1;

  /// The first block that a sequence of `length` tokens still needs.
  size_t first_block(size_t length) const {
    return (length - std::min(length, window)) / block_tokens;
  }
  size_t blocks_at(size_t length) const {
    return ceil_div(length, block_tokens) - first_block(length);
  }
  /// Its blocks come first, and then the fixed bytes.
  size_t bytes_at(size_t length) const {
    return fixed_bytes + (blocks_at(length) * block_tokens * window_token_bytes);
  }
  /// The pages of all blocks that a sequence of `length` tokens holds at most, while it computes
  /// `step` of them at a time. One block is for the copy that a checkpoint makes of its last.
  size_t window_pages(size_t length, size_t step) const {
    const size_t blocks =
        std::min(ceil_div(length, block_tokens), ceil_div(window + step - 1, block_tokens) + 1);
    return (blocks + 1) * block_pages;
  }
  size_t most_bytes() const {
    return bytes_at((ceil_div(window, block_tokens) * block_tokens) + 1);
  }
  bool needed() const { return most_bytes() > 0; }
};

inline size_t common_prefix(TokenSpan a, TokenSpan b) {
  return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

inline bool starts_with(TokenSpan tokens, TokenSpan prefix) {
  return common_prefix(tokens, prefix) == prefix.size();
}

}  // namespace reprise
