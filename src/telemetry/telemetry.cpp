#include "telemetry/telemetry.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <future>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "telemetry/history_file.h"

namespace reprise {
namespace {

constexpr size_t kLedgerBytesInMemory = size_t{16} << 20U;

store::Shelf records_of(const std::string& tenant) {
  return store::Shelf::of(store::Kind::kResponse, tenant);
}

std::string record_key(const store::Shelf& tenant, const std::string& id) {
  return fmt::format("reprise:2:record:{}:{}", tenant.short_tenant(), id);
}

std::string format_1_record_key(const store::Shelf& tenant, const std::string& id) {
  return fmt::format("reprise:1:record:{}:{}", tenant.tenant, id);
}

}  // namespace

std::filesystem::path ledger_path(const std::filesystem::path& cache_folder) {
  return cache_folder / "ledger" / "ledger.db";
}

Telemetry::Telemetry(std::filesystem::path cache_folder, TelemetryOptions options,
                     remote::Valkey* valkey)
    : cache_folder_(std::move(cache_folder)),
      options_(std::move(options)),
      in_memory_("", kLedgerBytesInMemory),
      valkey_(valkey) {
  open_ledger();
}

void Telemetry::open_ledger() {
  if (on_disk_ || !uses_disk() ||
      (failed_to_open_ && Clock::now() - *failed_to_open_ < std::chrono::seconds(1)))
    return;
  try {
    ledger_ =
        &on_disk_.emplace(ledger_path(cache_folder_), options_.ledger_bytes, options_.is_gateway);
  } catch (const std::exception& error) {
    if (!std::exchange(failed_to_open_, Clock::now()))
      spdlog::warn("ledger: it is kept in memory, because {}", error.what());
  }
}

void Telemetry::report(std::string id, std::chrono::milliseconds delay,
                       std::function<RequestStats()> finish) {
  post(std::move(id), [this, due = Clock::now() + delay, finish = std::move(finish)] {
    std::this_thread::sleep_until(due);
    write(finish());
  });
}

void Telemetry::post(std::string id, std::function<void()> work) {
  // A report holds its whole request, so reports must not pile up.
  constexpr size_t kLongestQueue = 64;
  if (worker_.backlog() >= kLongestQueue) catch_up();
  worker_.post([id = std::move(id), own = std::move(work)] {
    try {
      own();
    } catch (const std::exception& error) {
      spdlog::warn("ledger: {} is not recorded: {}", id, error.what());
    }
  });
}

void Telemetry::write(const RequestStats& stats) {
  const insight::Record& record = stats.record;
  std::string line = record.id + " " + stats.log_fields;
  if (const std::optional<Miss>& miss = record.miss)
    line += fmt::format(" miss={} at={}:{} lost={}", reason_name(miss->reason), miss->path,
                        miss->offset, miss->lost_tokens);
  if (stats.error.empty()) {
    spdlog::info("{} end={}", line, stats.record.outcome);
  } else {
    spdlog::error("{} end={}: {}", line, stats.record.outcome, stats.error);
  }
  metrics_.add(stats);
  if (shares()) {
    valkey_->run({{"SET", record_key(records_of(stats.tenant), record.id),
                   store::seal(record_json(record)), "EX", "86400"}});
  }
  open_ledger();
  ledger_.load()->add(insight::tenant_label(stats.tenant), record);
}

void Telemetry::catch_up() {
  const auto reached = std::make_shared<std::promise<void>>();
  const std::future<void> done = reached->get_future();
  worker_.post([reached] { reached->set_value(); });
  done.wait();
}

insight::Ledger& Telemetry::ledger() {
  catch_up();
  return *ledger_;
}

Metrics& Telemetry::metrics() {
  catch_up();
  return metrics_;
}

// Another server writes its record a moment after its reply.
std::optional<Json> Telemetry::find_shared(const std::string& tenant, const std::string& id) {
  const store::Shelf shelf = records_of(tenant);
  for (const int pause_ms : {0, 10, 50, 250}) {
    if (!shares()) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
    const auto replies =
        valkey_->run({{"GET", record_key(shelf, id)}, {"GET", format_1_record_key(shelf, id)}});
    if (!replies) continue;
    for (const remote::Valkey::Reply& reply : *replies) {
      if (std::optional<Json> record = store::unseal(reply.text)) return record;
    }
  }
  return std::nullopt;
}

void Telemetry::remove_histories() {
  catch_up();  // One may be being written.
  HistoryFile::remove_all(cache_folder_);
}

void Telemetry::redact(const store::Shelf& tenant, const std::string& id,
                       std::span<const Owner> owners) {
  const auto unshare = [&](const std::string& its_id) {
    if (shares())
      valkey_->run({{"DEL", record_key(tenant, its_id), format_1_record_key(tenant, its_id)}});
  };
  unshare(id);
  for (const std::string& changed : ledger().redact(id, owners)) unshare(changed);
}

}  // namespace reprise
