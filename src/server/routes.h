#pragma once

#include <string>

#include "model/model.h"
#include "runtime/runtime.h"
#include "server/handles.h"
#include "server/http_server.h"

namespace reprise {

/// A model that this process runs.
struct LocalModel {
  std::string name;
  const Model& model;
  Runtime& runtime;
  Handles& handles;
};

/// Adds the API. `local` must last until the server is closed.
void add_routes(HttpServer& server, const LocalModel& local);

}  // namespace reprise
