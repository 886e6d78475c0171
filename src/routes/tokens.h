#pragma once

#include "http/server.h"
#include "serving/model_registry.h"

namespace reprise {

/// Adds the routes that show a prompt and compute nothing: /tokenize, /detokenize and
/// /apply-template.
void add_token_routes(HttpServer& server, ModelRegistry& models);

}  // namespace reprise
