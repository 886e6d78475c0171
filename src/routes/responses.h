// `/v1/responses`: makes responses, and stores them for later requests.
#pragma once

#include <string>

#include "http/server.h"
#include "serving/eraser.h"

namespace reprise {

void add_response_routes(HttpServer& server, Services& services, ModelRegistry& models,
                         Eraser& eraser);

/// Reads a request with all that it refers to, and leaves its own items in the body's `input`.
/// Throws RequestError.
Request read_responses_request(ServedModel& served, const std::string& tenant, Json& body);

}  // namespace reprise
