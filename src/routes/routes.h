#pragma once

#include <string>
#include <string_view>

#include "http/server.h"
#include "routes/handles.h"
#include "routes/responses.h"
#include "serving/served_model.h"

namespace reprise {

/// The routes of `serve`, but for those in `worker_routes.h`. This must last until the server is
/// closed.
class Routes {
 public:
  Routes(HttpServer& server, ServedModel& served, Eraser& eraser);
  Routes(const Routes&) = delete;
  Routes& operator=(const Routes&) = delete;
  ~Routes() = default;

 private:
  Request read(std::string_view path, const std::string& tenant, Json& body);
  Json tokenize(const HttpRequest& http);

  ServedModel& served_;
  Handles handles_;
  Responses responses_;
};

}  // namespace reprise
