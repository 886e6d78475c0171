// Stands in for an engine in tests of the cache alone.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "cache/prefix_cache.h"
#include "support/device_pages.h"

namespace reprise::testing {

constexpr size_t kSlots = 4;
constexpr PageShape kShape{kSlots, kSlots * sizeof(uint64_t)};
/// A checkpoint takes three pages, and each holds the state of its position.
constexpr CheckpointShape kCheckpoints{.fixed_bytes = 3 * kShape.bytes};

inline uint64_t* states_of(PageId page) {
  return reinterpret_cast<uint64_t*>(HostPages::address(DevicePages::behind(page)));
}

/// The "state" of a position is a hash of all tokens up to it, as real state is.
/// `hash` is the state of the tokens before `prefix`.
inline uint64_t state_of(TokenSpan prefix, uint64_t hash = 1) {
  for (const Token token : prefix) hash = (hash * 1'000'003) + static_cast<uint64_t>(token) + 1;
  return hash;
}

struct Writer {
  Writer(PrefixCache& cache, const Tokens& prompt, std::string_view cache_namespace = "",
         Owner owner = Owner::kListed)
      : lease(cache.acquire({prompt, cache_namespace}, PrefixCache::Purpose::kCompute, owner)),
        tokens(prompt) {
    tokens.resize(lease->length());
  }

  uint64_t& slot(size_t position) const {
    return states_of(lease->pages()[position / kSlots])[position % kSlots];
  }

  void append(TokenSpan more) {
    lease->reserve(tokens.size() + more.size());
    for (uint64_t state = state_of(tokens); const Token& token : more) {
      tokens.push_back(token);
      slot(tokens.size() - 1) = state = state_of({&token, 1}, state);
    }
    lease->commit(more);
  }

  void checkpoint() const {
    lease->add_checkpoint(1, [&](PageTable pages) {
      for (PageId page : pages) *states_of(page) = state_of(tokens);
      return true;
    });
  }

  bool intact() const {
    uint64_t state = state_of({});
    for (size_t i = 0; i < tokens.size(); ++i) {
      state = state_of({&tokens[i], 1}, state);
      if (slot(i) != state) return false;
    }
    return lease->length() == tokens.size();
  }

  std::unique_ptr<PrefixCache::Lease> lease;
  Tokens tokens;
};

/// Computes what the cache lacks of `tokens`, and ends with a checkpoint if the model needs any.
inline void store(PrefixCache& cache, const Tokens& tokens, std::string_view cache_namespace = "",
                  Owner owner = Owner::kListed) {
  Writer writer(cache, tokens, cache_namespace, owner);
  writer.append(TokenSpan(tokens).subspan(writer.tokens.size()));
  writer.checkpoint();
}

}  // namespace reprise::testing
