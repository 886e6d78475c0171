#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "insight/marker_planner.h"
#include "protocol/api.h"

namespace reprise {

/// `--optimize`: changes what a provider's cache sees of a request, and not what its model reads,
/// but for the order of tools. Safe to use from any thread.
class Optimizer {
 public:
  struct Context {
    Api api = Api::kChat;
    std::string model;
    std::string provider;
    /// A tenant's requests may share a cache, and the provider keeps one for each account.
    std::string tenant;
    std::string account;
    int64_t now_ms = 0;
    bool has_volatile_suffix = false;
  };

  void optimize(const Context& context, Json& body);

  /// Has a stream end with its usage. Returns whether the client had not asked for that.
  static bool ask_for_usage(Api api, Json& body);

 private:
  void order_tools(const Context& context, Json& body);

  std::mutex mutex_;
  // The prefixes of recent tool lists, in the client's order and sorted. The value under a whole
  // sorted list says whether the client's order was kept.
  insight::Recent<bool> given_{size_t{1} << 15U};
  insight::Recent<bool> sorted_{size_t{1} << 15U};
  insight::MarkerPlanner planner_;
};

}  // namespace reprise
