#pragma once

#include <string>

#include "chat/request.h"
#include "routes/handles.h"
#include "serving/eraser.h"

namespace reprise {

/// `/v1/responses`: makes responses, and stores them for later requests. Safe to use from any
/// thread.
class Responses {
 public:
  Responses(ServedModel& served, Handles& handles, Eraser& eraser)
      : served_(served), handles_(handles), eraser_(eraser) {}

  /// This must last until the server is closed.
  void add_routes(HttpServer& server);

  /// Reads a request with all that it refers to, and leaves its own items in the body's `input`.
  /// Throws RequestError.
  Request read(const std::string& tenant, Json& body);

 private:
  HttpResponse create(const HttpRequest& http);
  Json compact(const HttpRequest& http);
  Json retrieve(const HttpRequest& http);
  Json remove(const HttpRequest& http);
  Json stored_item(const std::string& tenant, const Field& reference);

  ServedModel& served_;
  Handles& handles_;
  Eraser& eraser_;
};

}  // namespace reprise
