#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "chat/miss.h"
#include "chat/prompt_shape.h"
#include "chat/reply.h"
#include "insight/provider_rules.h"
#include "insight/recent.h"

namespace reprise::insight {

/// What a provider's rules make of one request. A prefix's tokens are its share of the bytes of the
/// request that first had it.
struct Forecast {
  /// The prompt's usage alone.
  Usage usage;
  /// The request's longest prefix that the provider has had before.
  size_t known_tokens = 0;
  /// Why the rules reuse less than that, if they do.
  Miss shortfall{.reason = Reason::kUpstream};

  /// None if `cached_tokens` are about all the known ones. The miss has no path yet.
  std::optional<Miss> miss(const ProviderRules& rules, size_t cached_tokens) const;
};

/// A model of a provider's cache, which knows its rules and not its load. One thread at a time.
class ProviderCache {
 public:
  struct Arrival {
    /// Only requests of one account share a cache.
    std::string_view account;
    size_t prompt_tokens = 0;
    /// In Unix milliseconds. What it writes can be read once its reply has begun.
    int64_t started_ms = 0;
    int64_t answered_ms = 0;
  };

  /// Reads and writes as the provider would.
  Forecast take(const ProviderRules& rules, const PromptShape& shape, const Arrival& arrival);

 private:
  class Visit;

  struct Entry {
    int64_t seen_ms = 0;
    int64_t used_ms = 0;
    uint32_t tokens = 0;
    /// 0 if it was never written.
    int32_t seconds = 0;
  };

  Recent<Entry> entries_{size_t{1} << 18U};
};

}  // namespace reprise::insight
