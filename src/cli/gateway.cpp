#include "cli/gateway.h"

#include <spdlog/spdlog.h>

#include "base/digest.h"
#include "routes/telemetry_routes.h"

namespace reprise {

void run_gateway(const ListenOptions& listening, const GatewayOptions& options,
                 const ModelOptions& model) {
  Service service(listening);
  HttpServer& server = service.server();
  TelemetryOptions telemetry = listening.observing();
  telemetry.is_gateway = true;
  Services services(model.cache_folder(), listening.composing, telemetry, listening.answering());
  Gateway gateway(server, services, options, listening.composing);
  // This key is shown the excerpts of all providers' keys, and lasts as long as the process.
  const std::string operator_key = random_hex(32);
  add_telemetry_routes(server, services.telemetry,
                       {.title = gateway.upstream_url(), .operator_key = operator_key});
  server.route("GET", "/health",
               [](const HttpRequest&) { return HttpResponse{{{"status", "ok"}}}; });
  server.route("GET", "/metrics", [&services](const HttpRequest& http) {
    return HttpResponse::text(request_metrics(services.telemetry, http), kMetricsType);
  });
  if (gateway.upstream_url().ends_with("/v1"))
    spdlog::warn("--upstream ends in /v1, so leave that out of your clients' base URL");
  if (listening.access.keys.empty() && listening.access.keys_file.empty())
    spdlog::info("dashboard with every key's excerpts: {}/#key={}", server.url(), operator_key);
  service.run(fmt::format("forwarding to {} at {}", gateway.upstream_url(), server.url()),
              [&] { gateway.stop(); });
}

}  // namespace reprise
