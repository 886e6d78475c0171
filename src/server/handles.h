#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "chat/request.h"
#include "protocol/caches.h"
#include "server/http_server.h"
#include "server/local_model.h"
#include "server/shared_handles.h"

namespace reprise {

/// `/v1/caches`: stores handles, computes them, and keeps them pinned. Safe to use from any thread.
class Handles {
 public:
  Handles(const std::filesystem::path& cache_folder, LocalModel& local);

  /// This must last until the server is closed.
  void add_routes(HttpServer& server);

  /// Puts the handle that a request names, if any, before its conversation. Throws RequestError.
  void expand(const std::string& tenant, Request& request);

 private:
  Json create(const HttpRequest& http);
  Json list(const HttpRequest& http) const;
  Json extend(const HttpRequest& http);
  Json remove(const std::string& tenant, const std::string& id);

  void check_quota(const std::vector<Handle>& others, size_t tokens) const;
  Tokens tokens_of(const std::string& tenant, const caches::Opening& opening) const;
  void pin(const std::string& tenant, const Handle& handle);

  SharedHandles store_;
  LocalModel& local_;
};

}  // namespace reprise
