#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/clock.h"
#include "telemetry/request_stats.h"

namespace reprise {

/// The requests that are under way, for the log and the dashboard. Safe to use from any thread.
class RunningRequests {
 public:
  /// It waits, for its turn or for the upstream, until it is updated.
  void add(const RequestStats& stats);
  /// Logs a line every few seconds of a prefill.
  void update(const std::string& id, const PrefillProgress& progress, size_t output_tokens);
  /// The upstream's reply has begun.
  void mark_answered(const std::string& id);
  void remove(const std::string& id);

  /// How many of a tenant's are in each state, and the first hundred: those that have begun, and
  /// then the oldest.
  Json list(const std::string& tenant) const;

 private:
  struct Entry {
    const char* state() const;

    std::string tenant;
    std::string model;
    std::string client;
    PrefillProgress progress;
    size_t output_tokens = 0;
    bool has_begun = false;
    int64_t logged_ms = 0;
    Clock::time_point since = Clock::now();
  };

  mutable std::mutex mutex_;
  std::unordered_map<std::string, Entry> by_id_;
};

}  // namespace reprise
