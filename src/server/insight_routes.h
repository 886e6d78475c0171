#pragma once

#include "server/http_server.h"
#include "server/journal.h"

namespace reprise {

/// Adds `/health`, the dashboard, and the routes of records and their sums. `about` has further
/// fields for a summary. The journal must last until the server is closed.
void add_insight_routes(HttpServer& server, Journal& journal, const Json& about);

}  // namespace reprise
