#pragma once

#include "server/http_server.h"
#include "server/local_model.h"

namespace reprise {

/// The dashboard, what it reads under `/v1/cache`, and `/metrics`. `local` must last until the
/// server is closed.
void add_insight_routes(HttpServer& server, LocalModel& local);

}  // namespace reprise
