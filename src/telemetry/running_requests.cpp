#include "telemetry/running_requests.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <vector>

namespace reprise {

const char* RunningRequests::Entry::state() const {
  if (!has_begun) return "waiting";
  return progress.processed < progress.total && output_tokens == 0 ? "prefill" : "decoding";
}

void RunningRequests::add(const RequestStats& stats) {
  const insight::Record& record = stats.record;
  const std::scoped_lock lock(mutex_);
  by_id_[record.id] = {stats.tenant, record.model, record.client, {record.usage.prompt_tokens}};
}

void RunningRequests::update(const std::string& id, const PrefillProgress& progress,
                             size_t output_tokens) {
  constexpr int64_t kLogEveryMs = 5000;
  const auto [total, cached, processed, elapsed_ms] = progress;
  std::unique_lock lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return;
  Entry& entry = found->second;
  entry.progress = progress;
  entry.output_tokens = output_tokens;
  entry.has_begun = true;
  if (elapsed_ms < entry.logged_ms + kLogEveryMs || processed <= cached || processed >= total)
    return;
  entry.logged_ms = elapsed_ms;
  lock.unlock();
  spdlog::info("{} progress={}/{} at {}tok/s", id, processed, total,
               1000 * (processed - cached) / elapsed_ms);
}

void RunningRequests::mark_answered(const std::string& id) {
  update(id, {}, 0);
}

void RunningRequests::remove(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  by_id_.erase(id);
}

Json RunningRequests::list(const std::string& tenant) const {
  constexpr size_t kMostListed = 100;
  std::vector<const decltype(by_id_)::value_type*> own;
  size_t waiting = 0;
  const std::scoped_lock lock(mutex_);
  for (const auto& each : by_id_) {
    if (each.second.tenant != tenant) continue;
    own.push_back(&each);
    waiting += each.second.has_begun ? 0 : 1;
  }
  std::ranges::sort(own, {}, [](const auto* each) {
    return std::pair(!each->second.has_begun, each->second.since);
  });
  Json requests = Json::array();
  for (const auto* each : std::span(own).first(std::min(own.size(), kMostListed))) {
    const auto& [id, entry] = *each;
    requests.push_back({{"id", id},
                        {"state", entry.state()},
                        {"model", entry.model},
                        {"client", entry.client},
                        {"age_ms", static_cast<int64_t>(milliseconds_since(entry.since))},
                        {"prompt_tokens", entry.progress.total},
                        {"cached_tokens", entry.progress.cached},
                        {"processed_tokens", entry.progress.processed},
                        {"output_tokens", entry.output_tokens}});
  }
  return {
      {"waiting", waiting}, {"running", own.size() - waiting}, {"requests", std::move(requests)}};
}

}  // namespace reprise
