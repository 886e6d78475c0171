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
    /// Whose requests may share a cache, and whose do.
    std::string tenant;
    std::string account;
    int64_t now_ms = 0;
    bool ends_in_passing = false;
  };

  void optimize(const Context& context, Json& body);

  /// Has a stream end with its usage. Returns whether the client had not asked for that.
  static bool ask_for_usage(Api api, Json& body);

 private:
  std::mutex mutex_;
  insight::MarkerPlanner planner_;
};

}  // namespace reprise
