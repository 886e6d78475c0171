#pragma once

#include "server/http_server.h"
#include "server/journal.h"

namespace reprise {

/// Adds the dashboard, and the routes of records and their sums. `about` has further
/// fields for a summary. `operator_key`, if there is one, is shown the excerpts of every sender.
/// The journal must last until the server is closed.
void add_insight_routes(HttpServer& server, Journal& journal, const Json& about,
                        const std::string& operator_key = "");

}  // namespace reprise
