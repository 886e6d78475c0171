#pragma once

#include "http/server.h"
#include "serving/model_registry.h"

namespace reprise {

/// Adds /v1/embeddings and /v1/rerank.
void add_embedding_routes(HttpServer& server, ModelRegistry& models);

}  // namespace reprise
