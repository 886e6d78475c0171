#pragma once

#include <map>
#include <mutex>
#include <string>

#include "chat/reply.h"

namespace reprise {

/// The prefills that are under way, for the log and the dashboard. Safe to use from any thread.
class RunningPrefills {
 public:
  /// Logs a line every few seconds, and forgets a prefill that is complete.
  void update(const std::string& id, const std::string& tenant, const PrefillProgress& progress);
  void remove(const std::string& id);

  Json list(const std::string& tenant) const;

 private:
  struct Entry {
    std::string tenant;
    PrefillProgress progress;
    int64_t logged_ms = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Entry> by_id_;
};

}  // namespace reprise
