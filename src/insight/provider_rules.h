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
    /// Those, and each whole request.
    kMarkedAndEnd,
  };

  std::string provider;
  Caches caches = Caches::kAll;
  /// In tokens.
  size_t minimum = 0;
  size_t granularity = 1;
  size_t most_markers = 0;
  /// How many positions a marker looks at, its own included.
  size_t look_back = SIZE_MAX;
  /// Lifetimes, which a hit renews.
  int64_t seconds = INT32_MAX;
  int64_t long_seconds = INT32_MAX;
  /// What a token costs when it is written for each of those, in plain tokens.
  double write = 1;
  double long_write = 1;
  bool takes_key = false;
  /// For a hit that these rules expect, and that did not come.
  std::string advice;
  /// Whose prices stand for a model that has none. May be empty.
  std::string usual_model;
};

std::vector<std::string> provider_names();

/// `provider` is one of those. A model that it does not list has its usual rules.
ProviderRules provider_rules(const std::string& provider, std::string_view model);

}  // namespace reprise::insight
