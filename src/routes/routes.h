#pragma once

#include "http/server.h"
#include "serving/eraser.h"

namespace reprise {

/// Adds the routes of `serve`, but for those in `worker_routes.h`. The other arguments must
/// last until the server is closed.
void add_model_routes(HttpServer& server, Services& services, ModelRegistry& models,
                      Eraser& eraser);

}  // namespace reprise
