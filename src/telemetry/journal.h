#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/workers.h"
#include "insight/ledger.h"
#include "telemetry/metrics.h"
#include "telemetry/shared_records.h"

namespace reprise {

std::filesystem::path ledger_path(const std::filesystem::path& cache_folder);

/// Keeps the ledger, the metrics and the log of a server's requests. That is done on a thread of
/// its own, after each reply has left. Safe to use from any thread.
class Journal {
 public:
  /// With no `ledger_bytes`, and for as long as the folder cannot be written, the ledger is a small
  /// one in memory. `valkey` may be null, and outlives this.
  Journal(const std::filesystem::path& cache_folder, size_t ledger_bytes,
          remote::Valkey* valkey = nullptr);

  /// Has `work` done on that thread, no sooner than after `delay`. What it throws is logged.
  void post(std::string id, std::chrono::milliseconds delay, std::function<void()> work);
  /// For that work. `measures` and `error` are for the log.
  void enter(const std::string& tenant, const Metrics::Sample& sample, const std::string& measures,
             const std::string& error);

  /// Waits for the work that has been posted so far, as the others below do first.
  void catch_up();
  insight::Ledger& ledger();
  Metrics& metrics();
  /// A record of another server's in its fleet.
  std::optional<Json> find_shared(const std::string& tenant, const std::string& id);
  /// As `Ledger::redact`, and takes the records that had the text out of Valkey.
  void redact(const store::Shelf& tenant, const std::string& id, std::span<const Owner> owners);
  /// Whether it is meant to have a ledger in the cache folder.
  bool uses_disk() const { return ledger_bytes_ > 0; }

 private:
  void open_ledger();

  std::filesystem::path ledger_path_;
  size_t ledger_bytes_;
  insight::Ledger in_memory_;
  std::optional<insight::Ledger> on_disk_;
  std::atomic<insight::Ledger*> ledger_ = &in_memory_;
  std::optional<Clock::time_point> failed_to_open_;
  Metrics metrics_;
  SharedRecords shared_;
  Workers worker_{1};
};

}  // namespace reprise
