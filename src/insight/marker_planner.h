#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "chat/prompt_shape.h"
#include "insight/provider_rules.h"
#include "insight/recent.h"

namespace reprise::insight {

/// Chooses a request's markers and their lifetime, from the requests before it. A write costs more
/// than a plain token, so it marks only what is likely to be read. One thread at a time.
class MarkerPlanner {
 public:
  /// The markers to add to the request's own, within the provider's limits. With
  /// `has_volatile_suffix`, the next request will lack its last block.
  std::vector<PlannedMarker> plan(const ProviderRules& rules, std::string_view account,
                                  const PromptShape& shape, bool has_volatile_suffix,
                                  int64_t now_ms);

 private:
  class Planning;

  struct Seen {
    int64_t time_ms = 0;
    int64_t written_until_ms = 0;
    /// What the short and the long lifetime would have cost lately beyond none, in prompts.
    std::array<float, 2> costs{};
    /// A request has ended here, and whether that was its conversation's first.
    bool is_end = false;
    bool is_start = false;
  };
  /// The conversations that open alike.
  struct Kind {
    float started = 0;
    float continued = 0;
  };

  Recent<Seen> prefixes_{size_t{1} << 17U};
  Recent<bool> last_blocks_{size_t{1} << 15U};
  Recent<Kind> kinds_{size_t{1} << 12U};
};

}  // namespace reprise::insight
