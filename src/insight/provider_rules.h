// How each provider's cache works, from providers.json.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::insight {

struct ProviderRules {
  enum class Caches : uint8_t {
    kAll,
    /// Only the prefixes that end at a marker.
    kMarked,
    /// The marked prefixes, and each whole request.
    kMarkedAndEnd,
  };

  Caches caches = Caches::kAll;
  /// The shortest prefix that is cached, and the step in which hits grow, in tokens.
  size_t minimum = 0;
  size_t granularity = 1;
  size_t most_markers = 0;
  /// How many positions a marker looks at, its own included.
  size_t look_back = SIZE_MAX;
  /// Lifetimes, which a hit renews.
  int64_t seconds = INT32_MAX;
  int64_t long_seconds = INT32_MAX;
  /// What a token costs when it is written for each lifetime, in plain tokens.
  double write = 1;
  double long_write = 1;
  bool takes_key = false;
  /// What to say when a hit that these rules expect did not come.
  std::string advice;
  /// The model whose prices stand for a model that has none. May be empty.
  std::string usual_model;
};

std::vector<std::string> provider_names();

/// `provider` is one of `provider_names`. An unlisted model has the provider's default rules.
ProviderRules provider_rules(const std::string& provider, std::string_view model);

}  // namespace reprise::insight
