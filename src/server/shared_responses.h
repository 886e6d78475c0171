#pragma once

#include "server/response_store.h"
#include "server/shared_state.h"

namespace reprise {

/// A `ResponseStore` whose responses are those of a whole fleet. A worker copies a conversation
/// when it first needs it, and follows the deletions that Valkey tells of.
class SharedResponses {
 public:
  SharedResponses(const std::filesystem::path& cache_folder, SharedState shared);

  void add(const std::string& tenant, const Json& input, const Json& response);
  std::optional<Json> find(const std::string& tenant, const std::string& id);
  std::optional<Json> history(const std::string& tenant, const std::string& id);
  bool remove(const std::string& tenant, const std::string& id);

 private:
  void publish(const std::string& tenant, const Json& row) const;
  void follow(const std::string& tenant, const std::string& id);

  ResponseStore store_;
  SharedState shared_;
};

}  // namespace reprise
