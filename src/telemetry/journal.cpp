#include "telemetry/journal.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <future>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "http/access.h"

namespace reprise {
namespace {

constexpr size_t kLedgerBytesInMemory = size_t{16} << 20U;

store::Shelf records_of(const std::string& tenant) {
  return store::Shelf::of(store::Kind::kResponse, tenant);
}

}  // namespace

std::filesystem::path ledger_path(const std::filesystem::path& cache_folder) {
  return cache_folder / "ledger" / "ledger.db";
}

Journal::Journal(const std::filesystem::path& cache_folder, size_t ledger_bytes,
                 remote::Valkey* valkey)
    : ledger_path_(ledger_path(cache_folder)),
      ledger_bytes_(ledger_bytes),
      in_memory_("", kLedgerBytesInMemory),
      shared_(valkey) {
  open_ledger();
}

void Journal::open_ledger() {
  if (on_disk_ || ledger_bytes_ == 0 ||
      (failed_to_open_ && Clock::now() - *failed_to_open_ < std::chrono::seconds(1)))
    return;
  try {
    ledger_ = &on_disk_.emplace(ledger_path_, ledger_bytes_);
  } catch (const std::exception& error) {
    if (!std::exchange(failed_to_open_, Clock::now()))
      spdlog::warn("ledger: it is kept in memory, because {}", error.what());
  }
}

void Journal::post(std::string id, std::chrono::milliseconds delay, std::function<void()> work) {
  // Each holds its whole request, so they must not pile up.
  constexpr size_t kLongestQueue = 64;
  if (worker_.backlog() >= kLongestQueue) catch_up();
  worker_.post([id = std::move(id), due = Clock::now() + delay, own = std::move(work)] {
    std::this_thread::sleep_until(due);
    try {
      own();
    } catch (const std::exception& error) {
      spdlog::warn("ledger: {} is not recorded: {}", id, error.what());
    }
  });
}

void Journal::enter(const std::string& tenant, const Metrics::Sample& sample,
                    const std::string& measures, const std::string& error) {
  const insight::Record& record = sample.record;
  std::string line = record.id + " " + measures;
  if (const std::optional<Miss>& miss = record.miss)
    line += fmt::format(" miss={} at={}:{} lost={}", reason_name(miss->reason), miss->path,
                        miss->offset, miss->lost_tokens);
  if (error.empty()) {
    spdlog::info("{} end={}", line, sample.ending);
  } else {
    spdlog::error("{} end={}: {}", line, sample.ending, error);
  }
  metrics_.add(tenant, sample);
  shared_.put(records_of(tenant), record);
  open_ledger();
  ledger_.load()->add(tenant_label(tenant), record);
}

void Journal::catch_up() {
  const auto reached = std::make_shared<std::promise<void>>();
  const std::future<void> done = reached->get_future();
  worker_.post([reached] { reached->set_value(); });
  done.wait();
}

insight::Ledger& Journal::ledger() {
  catch_up();
  return *ledger_;
}

Metrics& Journal::metrics() {
  catch_up();
  return metrics_;
}

// Another server writes its record a moment after its reply.
std::optional<Json> Journal::find_shared(const std::string& tenant, const std::string& id) {
  for (const int pause_ms : {0, 10, 50, 250}) {
    if (!shared_.is_up()) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
    if (std::optional<Json> record = shared_.find(records_of(tenant), id)) return record;
  }
  return std::nullopt;
}

void Journal::redact(const store::Shelf& tenant, const std::string& id,
                     std::span<const Owner> owners) {
  shared_.remove(tenant, id);
  for (const std::string& changed : ledger().redact(id, owners)) shared_.remove(tenant, changed);
}

}  // namespace reprise
