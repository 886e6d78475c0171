#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>

#include "chat/conversation.h"
#include "model/model.h"
#include "runtime/runtime.h"
#include "server/handle_store.h"
#include "server/http_server.h"

namespace reprise {

/// `/v1/caches`: stores handles, computes them, and keeps them pinned. Safe to use from any thread.
class Handles {
 public:
  /// Each tenant's handles may take `quota_pages`.
  Handles(const std::filesystem::path& cache_folder, const Model& model, Runtime& runtime,
          size_t quota_pages);

  /// This must last until the server is closed.
  void add_routes(HttpServer& server);

  /// Puts the tenant's handle before `conversation`. Throws RequestError.
  void expand(const std::string& tenant, const std::string& id, Conversation& conversation,
              std::string& cache_salt);

 private:
  struct Pinned {
    std::string tenant;
    size_t pages;
    int64_t until;
  };

  Json create(const HttpRequest& http);
  Json list(const HttpRequest& http) const;
  Json extend(const HttpRequest& http);
  Json remove(const std::string& tenant, const std::string& id);

  void check_quota(const std::vector<Handle>& others, size_t tokens) const;
  size_t pages_of(size_t tokens) const;
  void pin(const std::string& tenant, const Handle& handle);

  HandleStore store_;
  const Model& model_;
  Runtime& runtime_;
  size_t quota_pages_;
  std::mutex mutex_;
  std::map<std::string, Pinned> pinned_;  // By id.
};

}  // namespace reprise
