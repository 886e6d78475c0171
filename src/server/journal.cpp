#include "server/journal.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <future>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "server/access.h"

namespace reprise {
namespace {

std::unique_ptr<insight::Ledger> ledger_in(const std::filesystem::path& cache_folder,
                                           size_t bytes) {
  constexpr size_t kBytesInMemory = size_t{16} << 20U;
  try {
    if (bytes > 0) return std::make_unique<insight::Ledger>(ledger_path(cache_folder), bytes);
  } catch (const std::exception& error) {
    spdlog::warn("ledger: it is kept in memory, because {}", error.what());
  }
  return std::make_unique<insight::Ledger>("", kBytesInMemory);
}

}  // namespace

std::filesystem::path ledger_path(const std::filesystem::path& cache_folder) {
  return cache_folder / "ledger" / "ledger.db";
}

Journal::Journal(const std::filesystem::path& cache_folder, size_t ledger_bytes, SharedState shared)
    : ledger_(ledger_in(cache_folder, ledger_bytes)), shared_(std::move(shared)) {}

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
  constexpr int64_t kSharedSeconds = 86'400;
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
  if (shared_.is_up())
    shared_.put({"record", tenant}, record.id, record_json(record), kSharedSeconds);
  ledger_->add(tenant_label(tenant), record);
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
std::optional<Json> Journal::find(const std::string& tenant, const std::string& id) {
  if (const auto record = ledger().find(tenant_label(tenant), id)) return record_json(*record);
  for (const int pause_ms : {0, 10, 50, 250}) {
    if (!shared_.is_up()) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
    if (std::optional<Json> record = shared_.find({"record", tenant}, id)) return record;
  }
  return std::nullopt;
}

}  // namespace reprise
