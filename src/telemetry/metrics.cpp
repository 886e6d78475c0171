#include "telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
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

std::string serialized(const prometheus::Registry& registry) {
  return prometheus::TextSerializer().Serialize(registry.Collect());
}

}  // namespace

class Metrics::Meter {
 public:
  // A rate needs its counter to start from zero.
  Meter() {
    count_tokens({insight::Record()});
    for (const char* tier : {"vram", "disk", "remote"}) prompt_.Add({{"tier", tier}});
    for (const char* ending : {"stop", "length", "cancelled", "failed"})
      requests_.Add({{"end", ending}});
    for (const char* kind : {"semantic", "blend"}) approximate_.Add({{"kind", kind}});
    for (const std::string_view reason : kReasonNames) {
      misses_.Add({{"reason", std::string(reason)}});
      lost_.Add({{"reason", std::string(reason)}});
    }
  }

  void add(const Sample& sample) {
    const insight::Record& record = sample.record;
    requests_.Add({{"end", sample.ending}}).Increment();
    if (record.counts == insight::Record::Counts::kAll) count_tokens(sample);
    if (const Json& reuse = record.usage.reuse; member(reuse, "approximate") == true)
      approximate_.Add({{"kind", reuse.at("kind")}}).Increment();
    if (record.miss) {
      const prometheus::Labels reason{{"reason", std::string(reason_name(record.miss->reason))}};
      misses_.Add(reason).Increment();
      lost_.Add(reason).Increment(static_cast<double>(record.miss->lost_tokens));
    }
    if (record.ttft_ms) first_token_.Observe(*record.ttft_ms / 1000);
    if (record.ttft_ms && record.usage.completion_tokens > 1)
      next_token_.Observe((sample.total_ms - *record.ttft_ms) / 1000 /
                          static_cast<double>(record.usage.completion_tokens - 1));
    duration_.Observe(sample.total_ms / 1000);
  }

  std::string text() const { return serialized(registry_); }

 private:
  void count_tokens(const Sample& sample) {
    const Usage& usage = sample.record.usage;
    const auto add = [&](const char* tier, size_t tokens) {
      prompt_.Add({{"tier", tier}}).Increment(static_cast<double>(tokens));
    };
    size_t rest = usage.cached_tokens;
    for (const auto& [tier, tokens] : sample.tiers) {
      add(tier, tokens);
      rest -= tokens;
    }
    add(sample.record.tier == "upstream" ? "upstream" : "ram", rest);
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

void Metrics::add(const std::string& tenant, const Sample& sample) {
  const std::scoped_lock lock(mutex_);
  meter(tenant).add(sample);
  meter(std::nullopt).add(sample);
}

std::string Metrics::text(const std::optional<std::string>& tenant) {
  const std::scoped_lock lock(mutex_);
  return meter(tenant).text();
}

std::string load_metrics(const std::string& model, const Runtime::Load& load,
                         std::span<Tier* const> tiers, const PageShape& page) {
  const size_t page_bytes = page.bytes;
  prometheus::Registry registry;
  const auto gauge = [&](const char* name, const char* help, auto value,
                         const prometheus::Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Set(
        static_cast<double>(value));
  };
  gauge("reprise_requests_waiting", "Replies that wait for their turn", load.waiting);
  gauge("reprise_requests_running", "Replies that are being computed", load.running);
  gauge("reprise_cache_used_bytes", "Pages and checkpoints in the memory that requests run in",
        load.pool.used_bytes);
  gauge("reprise_cache_leased_bytes", "That of it which running requests hold",
        load.leased_pages * page_bytes);
  gauge("reprise_cache_capacity_bytes", "--cache-ram, or with the cuda engine --cache-vram",
        load.pool.capacity_bytes);
  auto& evictions = counter(registry, "reprise_evictions_total", "Pages and checkpoints evicted");
  for (const char* tier : {"ram", "disk"}) evictions.Add({{"tier", tier}});
  std::vector<TierLoad> loads{load.pool};
  for (const Tier* tier : tiers) loads.push_back(tier->load());
  for (const TierLoad& tier : loads) {
    const prometheus::Labels labels{{"tier", tier.name}};
    if (tier.evictions > 0 || tier.capacity_bytes > 0)
      evictions.Add(labels).Increment(static_cast<double>(tier.evictions));
    if (tier.capacity_bytes == 0) continue;
    gauge("reprise_tier_used_bytes", "Pages and checkpoints in GPU memory or RAM", tier.used_bytes,
          labels);
    gauge("reprise_tier_capacity_bytes", "--cache-vram or --cache-ram", tier.capacity_bytes,
          labels);
  }

  const prometheus::Labels served{{"model_name", model}};
  gauge("vllm:num_requests_waiting", "As reprise_requests_waiting", load.waiting, served);
  gauge("vllm:num_requests_running", "As reprise_requests_running", load.running, served);
  gauge("vllm:kv_cache_usage_perc", "The share of the cache that running requests hold",
        static_cast<double>(load.leased_pages) /
            static_cast<double>(std::max<size_t>(load.capacity_pages, 1)),
        served);
  gauge("vllm:cache_config_info", "The tokens of a page, and the pages of the pool", 1,
        {{"block_size", std::to_string(page.tokens)},
         {"num_gpu_blocks", std::to_string(load.capacity_pages)}});
  return serialized(registry);
}

}  // namespace reprise
