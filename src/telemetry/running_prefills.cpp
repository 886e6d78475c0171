#include "telemetry/running_prefills.h"

#include <spdlog/spdlog.h>

namespace reprise {

void RunningPrefills::update(const std::string& id, const std::string& tenant,
                             const PrefillProgress& progress) {
  constexpr int64_t kLogEveryMs = 5000;
  const auto [total, cached, processed, elapsed_ms] = progress;
  if (processed >= total) return remove(id);
  std::unique_lock lock(mutex_);
  Entry& entry = by_id_.try_emplace(id, Entry{tenant}).first->second;
  entry.progress = progress;
  if (elapsed_ms < entry.logged_ms + kLogEveryMs || processed <= cached) return;
  entry.logged_ms = elapsed_ms;
  lock.unlock();
  spdlog::info("{} progress={}/{} at {}tok/s", id, processed, total,
               1000 * (processed - cached) / elapsed_ms);
}

void RunningPrefills::remove(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  by_id_.erase(id);
}

Json RunningPrefills::list(const std::string& tenant) const {
  Json list = Json::array();
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, entry] : by_id_) {
    if (entry.tenant == tenant) list.emplace_back(entry.progress.json())["id"] = id;
  }
  return list;
}

}  // namespace reprise
