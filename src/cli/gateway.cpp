#include "cli/gateway.h"

#include <spdlog/spdlog.h>

namespace reprise {

void run_gateway(const ListenOptions& listening, const GatewayOptions& options,
                 const ModelOptions& model) {
  Service service(listening);
  HttpServer& server = service.server();
  const Gateway gateway(server, options, model.cache_folder(), listening.composing,
                        listening.observing(), listening.answering());
  if (gateway.upstream_url().ends_with("/v1"))
    spdlog::warn("--upstream ends in /v1, so leave that out of your clients' base URL");
  if (listening.access.keys.empty() && listening.access.keys_file.empty())
    spdlog::info("dashboard with every key's excerpts: {}/#key={}", server.url(),
                 gateway.operator_key());
  service.run(fmt::format("forwarding to {} at {}", gateway.upstream_url(), server.url()), [] {});
}

}  // namespace reprise
