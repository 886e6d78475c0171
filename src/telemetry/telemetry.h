#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "base/workers.h"
#include "cache/remote/valkey.h"
#include "insight/ledger.h"
#include "store/item.h"
#include "telemetry/metrics.h"
#include "telemetry/running_requests.h"

namespace reprise {

std::filesystem::path ledger_path(const std::filesystem::path& cache_folder);

struct TelemetryOptions {
  /// With 0, and for as long as the folder cannot be written, the ledger is a small one in memory.
  size_t ledger_bytes = size_t{512} << 20U;
  insight::Prices prices;
  /// The file for a `RequestRecorder`.
  std::string record;
  bool is_gateway = false;
  /// What an admin sees tenants as that have only a key, by their labels in the ledger.
  std::map<std::string, std::string> tenant_names;
};

/// Writes each request's stats to the log, the metrics and the ledger. That is done on a thread of
/// its own, after the reply has left. Safe to use from any thread.
class Telemetry {
 public:
  /// `valkey` may be null, and outlives this.
  Telemetry(std::filesystem::path cache_folder, TelemetryOptions options,
            remote::Valkey* valkey = nullptr);

  /// Calls `finish` on telemetry's thread, no sooner than after `delay`, and writes the stats that
  /// it returns. So a slow diagnosis holds up no reply. What it throws is logged under `id`.
  void report(std::string id, std::chrono::milliseconds delay,
              std::function<RequestStats()> finish);
  /// Runs `work` on that thread, in order with the reports, for state that only they use.
  void post(std::string id, std::function<void()> work);

  /// Waits for all that has been reported or posted so far. `ledger` and `metrics` do that first.
  void catch_up();
  insight::Ledger& ledger();
  Metrics& metrics();
  RunningRequests& running() { return running_; }
  /// A record that another worker of the fleet has written.
  std::optional<Json> find_shared(const std::string& tenant, const std::string& id);
  /// As `Ledger::redact`, and takes the records that had the text out of Valkey.
  void redact(const store::Shelf& tenant, const std::string& id, std::span<const Owner> owners);
  /// Removes what the models have saved of their diagnoses, once they have forgotten deleted text.
  void remove_histories();
  /// Whether the ledger is meant to be in the cache folder.
  bool uses_disk() const { return options_.ledger_bytes > 0; }
  const insight::Prices& prices() const { return options_.prices; }
  const TelemetryOptions& options() const { return options_; }

 private:
  bool shares() const { return valkey_ != nullptr && valkey_->is_up(); }
  void open_ledger();
  void write(const RequestStats& stats);

  std::filesystem::path cache_folder_;
  TelemetryOptions options_;
  insight::Ledger in_memory_;
  std::optional<insight::Ledger> on_disk_;
  std::atomic<insight::Ledger*> ledger_ = &in_memory_;
  std::optional<Clock::time_point> failed_to_open_;
  Metrics metrics_;
  RunningRequests running_;
  remote::Valkey* valkey_;  // Has the fleet's records of the last day.
  Workers worker_{1};
};

}  // namespace reprise
