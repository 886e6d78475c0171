#include "telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace reprise {
namespace {

prometheus::Family<prometheus::Counter>& counter(prometheus::Registry& registry, const char* name,
                                                 const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

prometheus::Histogram& seconds(prometheus::Registry& registry, const char* name, const char* help) {
  const prometheus::Histogram::BucketBoundaries bounds{
      0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600};
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, bounds);
}

}  // namespace

class Metrics::Meter {
 public:
  // A rate needs its counter to start from zero.
  Meter() {
    count_tokens({});
    for (const char* tier : {"vram", "disk", "remote"}) prompt_.Add({{"tier", tier}});
    for (const std::string_view outcome : insight::kOutcomes)
      requests_.Add({{"end", std::string(outcome)}});
    for (const char* kind : {"semantic", "blend"}) approximate_.Add({{"kind", kind}});
    for (const std::string_view reason : kReasonNames) {
      misses_.Add({{"reason", std::string(reason)}});
      lost_.Add({{"reason", std::string(reason)}});
    }
  }

  void add(const RequestStats& stats) {
    const insight::Record& record = stats.record;
    requests_.Add({{"end", stats.record.outcome}}).Increment();
    if (record.counts == insight::Record::Counts::kAll) count_tokens(stats);
    if (const Json& reuse = record.usage.reuse; member(reuse, "approximate") == true)
      approximate_.Add({{"kind", reuse.at("kind")}}).Increment();
    if (record.miss) {
      const prometheus::Labels reason{{"reason", std::string(reason_name(record.miss->reason))}};
      misses_.Add(reason).Increment();
      lost_.Add(reason).Increment(static_cast<double>(record.miss->lost_tokens));
    }
    if (record.ttft_ms) first_token_.Observe(*record.ttft_ms / 1000);
    if (record.ttft_ms && record.usage.completion_tokens > 1)
      next_token_.Observe((stats.total_ms - *record.ttft_ms) / 1000 /
                          static_cast<double>(record.usage.completion_tokens - 1));
    duration_.Observe(stats.total_ms / 1000);
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  void count_tokens(const RequestStats& stats) {
    const Usage& usage = stats.record.usage;
    const auto add = [&](const char* tier, size_t tokens) {
      prompt_.Add({{"tier", tier}}).Increment(static_cast<double>(tokens));
    };
    size_t rest = usage.cached_tokens;
    for (const auto& [tier, tokens] : stats.engine.cached) {
      add(tier, tokens);
      rest -= tokens;
    }
    add(stats.record.tier == "upstream" ? "upstream" : "ram", rest);
    add("computed", usage.prompt_tokens - usage.cached_tokens);
    output_.Add({}).Increment(static_cast<double>(usage.completion_tokens));
  }

  using Counters = prometheus::Family<prometheus::Counter>;

  prometheus::Registry registry_;
  Counters& requests_ = counter(registry_, "reprise_requests_total", "Requests, by how they ended");
  Counters& prompt_ =
      counter(registry_, "reprise_prompt_tokens_total", "Prompt tokens, by where they came from");
  Counters& output_ = counter(registry_, "reprise_output_tokens_total", "Generated tokens");
  Counters& approximate_ = counter(registry_, "reprise_approximate_requests_total",
                                   "Requests with a stored answer or blended state");
  Counters& misses_ = counter(registry_, "reprise_misses_total", "Requests that missed the cache");
  Counters& lost_ =
      counter(registry_, "reprise_lost_tokens_total", "Prompt tokens that misses computed again");
  prometheus::Histogram& first_token_ =
      seconds(registry_, "reprise_time_to_first_token_seconds", "From a request's arrival");
  prometheus::Histogram& next_token_ = seconds(registry_, "reprise_time_per_output_token_seconds",
                                               "A request's mean, after the first");
  prometheus::Histogram& duration_ =
      seconds(registry_, "reprise_request_duration_seconds", "From a request's arrival to its end");
};

Metrics::Metrics() = default;
Metrics::~Metrics() = default;

Metrics::Meter& Metrics::meter(const std::optional<std::string>& tenant) {
  std::unique_ptr<Meter>& own = meters_[tenant];
  if (!own) own = std::make_unique<Meter>();
  return *own;
}

void Metrics::add(const RequestStats& stats) {
  const std::scoped_lock lock(mutex_);
  meter(stats.tenant).add(stats);
  meter(std::nullopt).add(stats);
}

std::string Metrics::text(const std::optional<std::string>& tenant) {
  const std::scoped_lock lock(mutex_);
  return meter(tenant).text();
}

}  // namespace reprise
