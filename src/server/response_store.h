#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "base/json.h"
#include "base/sqlite.h"

namespace reprise {

/// The responses that clients ask us to store, as docs/formats.md specifies them. Any thread and
/// any number of servers may use one folder. Failures throw Error.
class ResponseStore {
 public:
  static constexpr int64_t kLifetime = int64_t{30} * 86'400;

  /// `now` gives Unix seconds. Past `tenant_bytes`, a tenant's oldest conversations go.
  ResponseStore(const std::filesystem::path& cache_folder, std::function<int64_t()> now,
                size_t tenant_bytes = size_t{1} << 30U);

  /// `input` has the items that its request added. The response's `previous_response_id`, if it has
  /// one, is of the same tenant.
  void add(const std::string& tenant, const Json& input, const Json& response);
  std::optional<Json> find(const std::string& tenant, const std::string& id);
  /// All items of the conversation that ends with this response.
  std::optional<Json> history(const std::string& tenant, const std::string& id);
  /// Returns whether there was one. Its items stay for as long as a later response follows it.
  bool remove(const std::string& tenant, const std::string& id);

  /// For another store: `id`, `previous`, `created`, `items`, and the `response`, which is null if
  /// it is hidden.
  std::optional<Json> row(const std::string& tenant, const std::string& id);
  /// The id of the first response in that one's conversation, or empty if it is not here.
  std::string first_before(const std::string& id);
  /// Adds such rows. The first is the newest, and each follows the next.
  void put(const std::string& tenant, std::span<const Json> rows);

  /// Of all tenants.
  size_t count();
  void clear();

 private:
  bool open(bool create);
  template <class Work>
  void change(Work work);
  void drop(std::string id);
  void make_room(const std::string& tenant, const std::string& newest);

  std::filesystem::path path_;
  std::function<int64_t()> now_;
  size_t tenant_bytes_;
  std::mutex mutex_;
  std::optional<Database> database_;
};

}  // namespace reprise
