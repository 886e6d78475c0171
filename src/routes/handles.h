#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "chat/request.h"
#include "http/server.h"
#include "protocol/caches.h"
#include "serving/eraser.h"

namespace reprise {

/// `/v1/caches`: stores handles, computes them, and keeps them pinned. Safe to use from any thread.
class Handles {
 public:
  Handles(ServedModel& served, Eraser& eraser) : served_(served), eraser_(eraser) {}

  /// This must last until the server is closed.
  void add_routes(HttpServer& server);

  /// Puts the handle that a request names, if any, before its conversation. Throws RequestError.
  void expand(const std::string& tenant, Request& request);

 private:
  Json create(const HttpRequest& http);
  Json list(const HttpRequest& http) const;
  Json extend(const HttpRequest& http);
  Json remove(const std::string& tenant, const std::string& id);

  void check_quota(std::span<const store::Item> others, size_t tokens) const;
  Tokens tokens_of(const std::string& tenant, const caches::Opening& opening) const;
  void pin(const std::string& tenant, const store::Item& handle);

  ServedModel& served_;
  Eraser& eraser_;
};

}  // namespace reprise
