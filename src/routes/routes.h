#pragma once

#include "http/server.h"
#include "serving/eraser.h"

namespace reprise {

/// Adds the routes of `serve`, but for those in `worker_routes.h`. The model and the eraser must
/// last until the server is closed.
void add_model_routes(HttpServer& server, ServedModel& served, Eraser& eraser);

}  // namespace reprise
