#pragma once

#include "http/server.h"
#include "serving/model_registry.h"

namespace reprise {

/// Adds `/metrics`, and what routers ask of a worker. With `public_load`, a caller with no key gets
/// those that tell only of the whole server's load.
void add_worker_routes(HttpServer& server, Telemetry& telemetry, const ModelRegistry& models,
                       bool public_load);

}  // namespace reprise
