#pragma once

#include "http/server.h"
#include "telemetry/telemetry.h"

namespace reprise {

/// Adds the dashboard, and the routes of records and their sums. `about` has further
/// fields for a summary. `operator_key`, if there is one, is shown the excerpts of every sender.
/// The telemetry must last until the server is closed.
void add_telemetry_routes(HttpServer& server, Telemetry& telemetry, const Json& about,
                          const std::string& operator_key = "");

/// The requests' part of `/metrics`: of the caller's tenant, or of all for an admin.
std::string request_metrics(Telemetry& telemetry, const HttpRequest& http);

}  // namespace reprise
