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
  service.run(fmt::format("forwarding to {} at {}", gateway.upstream_url(), server.url()), [] {});
}

}  // namespace reprise
