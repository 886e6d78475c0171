// `/v1/caches`: stores handles, computes them, and keeps them pinned.
#pragma once

#include <string>

#include "http/server.h"
#include "serving/eraser.h"

namespace reprise {

void add_handle_routes(HttpServer& server, Services& services, ModelRegistry& models,
                       Eraser& eraser);

/// Puts the handle that a request names, if any, before its conversation. Throws RequestError.
void expand_handle(ServedModel& served, const std::string& tenant, Request& request);

}  // namespace reprise
