#include "insight/provider_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "base/digest.h"

namespace reprise::insight {

// One request's way through the cache.
class ProviderCache::Visit {
  using Caches = ProviderRules::Caches;

  // A prefix at which the provider can keep an entry.
  struct Stop {
    uint64_t key;
    size_t tokens;
    size_t position;
    int64_t marked_seconds;
    std::optional<Entry> entry;
    bool is_in_reach = false;
  };

 public:
  Visit(ProviderCache& cache, const ProviderRules& rules, const PromptShape& shape,
        const Arrival& arrival)
      : entries_(cache.entries_), rules_(rules), arrival_(arrival) {
    const uint64_t account = quick_hash(bytes_of(arrival.account));
    const auto add = [&](const PromptShape::Point& point, size_t position, int64_t seconds) {
      Stop& stop = stops_.emplace_back(point.key ^ account,
                                       point.bytes * arrival.prompt_tokens / shape.bytes(),
                                       position, seconds);
      const Entry* entry = entries_.find(stop.key);
      if (entry == nullptr || entry->seen_ms > arrival.started_ms) return;
      stop.entry = *entry;
      if (point.bytes < shape.bytes())
        stop.tokens = std::min<size_t>(entry->tokens, arrival.prompt_tokens);
    };
    const int64_t usual = std::max(rules.seconds, shape.seconds);
    if (rules.caches == Caches::kAll) {
      for (const PromptShape::Point& point : shape.points) add(point, 0, usual);
    } else {
      for (const PromptShape::Block& block : shape.blocks)
        add(block.end, block.position, block.marked_seconds);
    }
    if (rules.caches == Caches::kMarkedAndEnd && !shape.is_explicit && !stops_.empty())
      stops_.back().marked_seconds = std::max(stops_.back().marked_seconds, usual);

    std::optional<size_t> marker;
    for (Stop& stop : std::views::reverse(stops_)) {
      if (stop.marked_seconds > 0) marker = stop.position;
      stop.is_in_reach = marker && *marker - stop.position < rules.look_back;
    }
    is_marked_ = marker.has_value();
  }

  Forecast read() const {
    const auto tokens = [](const Stop* stop) { return stop == nullptr ? 0 : stop->tokens; };
    Forecast forecast{{.prompt_tokens = arrival_.prompt_tokens}};
    forecast.known_tokens = tokens(last([](const Stop& stop) { return stop.entry.has_value(); }));
    Usage& usage = forecast.usage;
    usage.cached_tokens = tokens(hit()) - (tokens(hit()) % rules_.granularity);
    const auto written_for = [&](int64_t seconds) {
      const size_t end = tokens(
          last([&](const Stop& stop) { return is_kept(stop) && stop.marked_seconds >= seconds; }));
      return rules_.caches == Caches::kAll ? 0 : end - std::min(end, usage.cached_tokens);
    };
    usage.written_tokens = written_for(0);
    usage.long_written_tokens = std::min(written_for(rules_.long_seconds), usage.written_tokens);
    explain(forecast);
    return forecast;
  }

  void write() {
    const Stop* renewed = hit();
    for (const Stop& stop : stops_) {
      Entry& entry = entries_[stop.key];
      if (entry.tokens == 0) entry.seen_ms = arrival_.answered_ms;
      if (entry.tokens == 0 || &stop == &stops_.back())
        entry.tokens = static_cast<uint32_t>(stop.tokens);
      if (!is_kept(stop) && &stop != renewed) continue;
      entry.seconds = static_cast<int32_t>(std::max<int64_t>(
          is_live(stop) ? entry.seconds : 0, is_kept(stop) ? stop.marked_seconds : 0));
      entry.used_ms = std::max(entry.used_ms, arrival_.started_ms);
    }
  }

 private:
  template <class Test>
  const Stop* last(Test test) const {
    const auto found = std::find_if(stops_.rbegin(), stops_.rend(), test);
    return found == stops_.rend() ? nullptr : &*found;
  }

  int64_t pause_ms(const Stop& stop) const { return arrival_.started_ms - stop.entry->used_ms; }
  static bool was_written(const Stop& stop) { return stop.entry && stop.entry->seconds > 0; }
  bool is_live(const Stop& stop) const {
    return was_written(stop) && pause_ms(stop) <= int64_t{1000} * stop.entry->seconds;
  }
  bool is_kept(const Stop& stop) const {
    return stop.marked_seconds > 0 && stop.tokens >= rules_.minimum;
  }
  const Stop* hit() const {
    return last([&](const Stop& stop) { return is_live(stop) && stop.is_in_reach; });
  }

  void explain(Forecast& forecast) const {
    Miss& why = forecast.shortfall;
    const size_t halfway = (forecast.usage.cached_tokens + forecast.known_tokens) / 2;
    const Stop* written = last([&](const Stop& stop) { return was_written(stop); });
    if (written != nullptr && written->tokens <= halfway) written = nullptr;
    if (is_marked_ && forecast.known_tokens < rules_.minimum) {
      why = {.reason = Reason::kTooShort,
             .advice = fmt::format("The prefix has about {} tokens, and the minimum is {}.",
                                   forecast.known_tokens, rules_.minimum)};
    } else if (is_marked_ && written != nullptr && !is_live(*written)) {
      why = {.reason = Reason::kExpired,
             .advice = fmt::format("The entry lasted {} s, and the pause was {} s.",
                                   written->entry->seconds, pause_ms(*written) / 1000)};
    } else if (rules_.caches != Caches::kAll) {
      why.reason = Reason::kNoMarker;
      if (is_marked_ && written != nullptr)
        why.advice = fmt::format("No marker is within {} blocks after its end.", rules_.look_back);
    }
  }

  Recent<Entry>& entries_;
  const ProviderRules& rules_;
  const Arrival& arrival_;
  std::vector<Stop> stops_;
  bool is_marked_ = false;
};

Forecast ProviderCache::take(const ProviderRules& rules, const PromptShape& shape,
                             const Arrival& arrival) {
  Visit visit(*this, rules, shape, arrival);
  Forecast forecast = visit.read();
  visit.write();
  return forecast;
}

// A prefix's tokens are an estimate, so a small loss may be none.
std::optional<Miss> Forecast::miss(const ProviderRules& rules, size_t cached_tokens) const {
  constexpr size_t kNotable = 256;
  const size_t lost = known_tokens - std::min(known_tokens, cached_tokens);
  if (lost < kNotable + rules.granularity || 4 * lost < known_tokens) return std::nullopt;
  Miss found = shortfall;
  if (usage.cached_tokens > cached_tokens + (lost / 2)) found.reason = Reason::kUpstream;
  if (found.reason == Reason::kUpstream) found.advice = rules.advice;
  found.lost_tokens = lost;
  return found;
}

}  // namespace reprise::insight
