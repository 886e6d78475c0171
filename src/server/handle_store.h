#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace reprise {

/// The start of a conversation, kept under an id until it expires.
struct Handle {
  std::string id;
  std::string name;
  int64_t created_at = 0;
  int64_t expires_at = 0;
  /// As the model that it was made on counts them.
  size_t tokens = 0;
  /// The fields of the request that made it.
  Json content;

  /// As it is stored, without its id.
  Json json() const;
  static Handle from(const std::string& id, const Json& json);
};

/// Handles in files, as docs/formats.md specifies them. They are users' data and no cache, so a
/// change is on the disk before it returns, and each has a second copy that mends the first. Any
/// thread and any number of servers may use one folder. Failures throw Error.
class HandleStore {
 public:
  /// `now` gives Unix seconds.
  HandleStore(const std::filesystem::path& cache_folder, std::function<int64_t()> now);

  static std::string new_id();

  /// `admit` is shown the tenant's other handles, which cannot change meanwhile, and may throw.
  void add(const std::string& tenant, const Handle& handle,
           const std::function<void(const std::vector<Handle>&)>& admit) const;
  /// Writes one that was admitted elsewhere.
  void put(const std::string& tenant, const Handle& handle) const;
  std::optional<Handle> find(const std::string& tenant, const std::string& id) const;
  /// The oldest first.
  std::vector<Handle> list(const std::string& tenant) const;
  std::optional<Handle> set_expiry(const std::string& tenant, const std::string& id,
                                   int64_t expires_at) const;
  /// Returns whether there was one.
  bool remove(const std::string& tenant, const std::string& id) const;

  /// Mends the handles of all tenants, removes those that have expired, and counts the others.
  size_t sweep() const;
  void clear() const;

 private:
  std::filesystem::path folder_of(const std::string& tenant) const;

  std::filesystem::path root_;
  std::function<int64_t()> now_;
};

}  // namespace reprise
