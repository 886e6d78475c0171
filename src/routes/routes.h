#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "http/server.h"
#include "routes/handles.h"
#include "routes/responses.h"
#include "serving/local_model.h"

namespace reprise {

/// The API of a local model. It must last until the server is closed.
class Routes {
 public:
  Routes(HttpServer& server, LocalModel& local);
  Routes(const Routes&) = delete;
  Routes& operator=(const Routes&) = delete;
  ~Routes() = default;

 private:
  Request read(std::string_view path, const std::string& tenant, Json& body);
  Json tokenize(const HttpRequest& http);

  LocalModel& local_;
  Handles handles_;
  Responses responses_;
};

}  // namespace reprise
