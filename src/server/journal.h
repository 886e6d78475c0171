#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/workers.h"
#include "insight/ledger.h"
#include "server/metrics.h"
#include "server/shared_state.h"

namespace reprise {

std::filesystem::path ledger_path(const std::filesystem::path& cache_folder);

/// Keeps the ledger, the metrics and the log of a server's requests. That is done on a thread of
/// its own, after each reply has left. Safe to use from any thread.
class Journal {
 public:
  /// With no `ledger_bytes`, the ledger is a small one in memory.
  Journal(const std::filesystem::path& cache_folder, size_t ledger_bytes, SharedState shared = {});

  /// Has `work` done on that thread, no sooner than after `delay`. What it throws is logged.
  void post(std::string id, std::chrono::milliseconds delay, std::function<void()> work);
  /// For that work. `measures` and `error` are for the log.
  void enter(const std::string& tenant, const Metrics::Sample& sample, const std::string& measures,
             const std::string& error);

  /// Waits for the work that has been posted so far, as the others below do first.
  void catch_up();
  insight::Ledger& ledger();
  Metrics& metrics();
  /// A record of this server's, or of another's in its fleet.
  std::optional<Json> find(const std::string& tenant, const std::string& id);

 private:
  std::unique_ptr<insight::Ledger> ledger_;
  Metrics metrics_;
  SharedState shared_;
  Workers worker_{1};
};

}  // namespace reprise
