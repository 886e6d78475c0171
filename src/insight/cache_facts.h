// The misses that only a server can see, by comparing tokens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/tokens.h"
#include "insight/history.h"

namespace reprise::insight {

struct CacheFacts {
  /// The prompt, then what was computed of the reply.
  Tokens tokens;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;
  /// The prefix that had pages. On a model with checkpoints, that may be more than was cached.
  size_t matched_tokens = 0;
  /// In Unix milliseconds.
  int64_t started_ms = 0;
  int64_t ended_ms = 0;
  std::function<std::string(TokenSpan)> spell;
  /// The template shows no reasoning from before a user's message, whether it is sent or not.
  bool drops_reasoning = false;
  /// The tokens before its volatile values, if it has any. No later request is meant to have more.
  size_t lasting_tokens = SIZE_MAX;

  TokenSpan prompt() const { return TokenSpan(tokens).first(prompt_tokens); }
};

/// A request, beside what the cache did for it.
struct Served {
  const Conversation& conversation;
  Outline outline;
  const CacheFacts& facts;

  /// The tokens that were computed, less about as many as `new_bytes` make.
  size_t lost_tokens(size_t new_bytes) const;

  /// What `earlier` had left in the cache, and is no longer there.
  std::optional<Miss> eviction(const Branch& earlier) const;
  std::optional<Miss> missing_checkpoint() const;
  /// The requests start alike, and yet their tokens part sooner. With `continues`, this request has
  /// all of the earlier one and more.
  std::optional<Miss> rewrite(const Branch& earlier, bool continues) const;

 private:
  Miss miss_at(Reason reason, size_t token, size_t lost, std::string_view gone = {}) const;
};

}  // namespace reprise::insight
