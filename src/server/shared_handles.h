#pragma once

#include "server/handle_store.h"
#include "server/shared_state.h"

namespace reprise {

/// A `HandleStore` whose handles are those of a whole fleet. What Valkey says holds, deletions too.
/// A worker keeps a copy of each handle that it has seen, for when Valkey is down or has lost it.
class SharedHandles {
 public:
  SharedHandles(const std::filesystem::path& cache_folder, SharedState shared);

  void add(const std::string& tenant, const Handle& handle,
           const std::function<void(const std::vector<Handle>&)>& admit) const;
  std::optional<Handle> find(const std::string& tenant, const std::string& id) const;
  std::vector<Handle> list(const std::string& tenant) const;
  std::optional<Handle> set_expiry(const std::string& tenant, const std::string& id,
                                   int64_t expires_at) const;
  bool remove(const std::string& tenant, const std::string& id) const;
  void sweep() const { store_.sweep(); }

 private:
  void publish(const std::string& tenant, const Handle& handle) const;
  void follow(const std::string& tenant, const std::string& id) const;
  void follow_all(const std::string& tenant) const;

  HandleStore store_;
  SharedState shared_;
};

}  // namespace reprise
