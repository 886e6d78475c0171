#include "routes/worker_routes.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "routes/telemetry_routes.h"

namespace reprise {
namespace {

// Adds a model's load as it is now: to the totals under our names, and by itself under vLLM's,
// which llm-d reads.
void add_load(ServedModel& served, prometheus::Registry& registry) {
  const Runtime::Load load = served.runtime.load();
  const PageShape& page = served.runtime.geometry().page;
  const auto gauge = [&](const char* name, const char* help, auto value,
                         const prometheus::Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Increment(
        static_cast<double>(value));
  };
  gauge("reprise_requests_waiting", "Replies that wait for their turn", load.waiting);
  gauge("reprise_requests_running", "Replies that are being computed", load.running);
  gauge("reprise_cache_used_bytes", "Pages and checkpoints in the memory that requests run in",
        load.pool.used_bytes);
  gauge("reprise_cache_leased_bytes", "That of it which running requests hold",
        load.leased_pages * page.bytes);
  gauge("reprise_cache_capacity_bytes", "--cache-ram, or with the cuda engine --cache-vram",
        load.pool.capacity_bytes);
  auto& evictions = prometheus::BuildCounter()
                        .Name("reprise_evictions_total")
                        .Help("Pages and checkpoints evicted")
                        .Register(registry);
  for (const char* tier : {"ram", "disk"}) evictions.Add({{"tier", tier}});
  std::vector<TierLoad> loads{load.pool};
  for (const Tier* tier : served.runtime.tiers()) loads.push_back(tier->load());
  for (const TierLoad& tier : loads) {
    const prometheus::Labels labels{{"tier", tier.name}};
    if (tier.evictions > 0 || tier.capacity_bytes > 0)
      evictions.Add(labels).Increment(static_cast<double>(tier.evictions));
    if (tier.capacity_bytes == 0) continue;
    gauge("reprise_tier_used_bytes", "Pages and checkpoints in a tier", tier.used_bytes, labels);
    gauge("reprise_tier_capacity_bytes", "--cache-vram, --cache-ram or --cache-disk",
          tier.capacity_bytes, labels);
  }

  const prometheus::Labels model{{"model_name", served.name}};
  gauge("vllm:num_requests_waiting", "As reprise_requests_waiting", load.waiting, model);
  gauge("vllm:num_requests_running", "As reprise_requests_running", load.running, model);
  gauge("vllm:kv_cache_usage_perc", "The share of the cache that running requests hold",
        static_cast<double>(load.leased_pages) /
            static_cast<double>(std::max<size_t>(load.capacity_pages, 1)),
        model);
  gauge("vllm:cache_config_info", "The tokens of a page, and the pages of the pool", 1,
        {{"block_size", std::to_string(page.tokens)},
         {"num_gpu_blocks", std::to_string(load.capacity_pages)}});
}

}  // namespace

void add_worker_routes(HttpServer& server, Telemetry& telemetry, const ModelRegistry& models,
                       bool public_load) {
  const auto add = [&](const char* path, HttpServer::Handler handler) {
    server.route("GET", path, std::move(handler), public_load);
  };
  add("/metrics", [&](const HttpRequest& http) {
    prometheus::Registry registry;
    models.with_loaded([&](auto loaded) {
      for (ServedModel* served : loaded) add_load(*served, registry);
    });
    std::string text = prometheus::TextSerializer().Serialize(registry.Collect());
    if (!http.is_stranger) text += request_metrics(telemetry, http);
    return HttpResponse::text(std::move(text), kMetricsType);
  });
  // The routes below are SGLang's. Given a `model_path`, its router would download a tokenizer.
  add("/get_load", [&models](const HttpRequest&) {
    Json loads = Json::array();
    models.with_loaded([&](auto loaded) {
      for (ServedModel* served : loaded) {
        const Runtime::Load load = served->runtime.load();
        loads.push_back({{"num_reqs", load.running + load.waiting},
                         {"num_waiting_reqs", load.waiting},
                         {"num_tokens", load.tokens}});
      }
    });
    return HttpResponse{std::move(loads)};
  });
  for (const char* path : {"/server_info", "/get_server_info", "/model_info", "/get_model_info"}) {
    add(path, [&models](const HttpRequest&) {
      const ModelRegistry::Listing first = models.list().front();
      return HttpResponse{{{"served_model_name", first.names.front()},
                           {"context_length", first.context},
                           {"is_generation", first.kind == ModelKind::kChat}}};
    });
  }
}

}  // namespace reprise
