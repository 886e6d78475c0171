#pragma once

#include <functional>
#include <string>

#include "http/server.h"
#include "telemetry/telemetry.h"

namespace reprise {

struct DashboardOptions {
  /// What is served.
  std::string title;
  /// If there is one, it is shown the excerpts of every sender.
  std::string operator_key;
  /// How full each tier is.
  std::function<Json()> tiers = [] { return Json::array(); };
};

/// Adds the dashboard, and the routes of records and their sums. The telemetry must last until the
/// server is closed.
void add_telemetry_routes(HttpServer& server, Telemetry& telemetry,
                          const DashboardOptions& options);

/// The requests' part of `/metrics`: of the caller's tenant, or of all for an admin.
std::string request_metrics(Telemetry& telemetry, const HttpRequest& http);

}  // namespace reprise
