#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "base/json.h"
#include "base/sqlite.h"

namespace reprise {

/// What the server has added to conversations, as docs/formats.md specifies it: the turns that
/// clients do not send back, and summaries. Any thread and any number of servers may use one
/// folder. Failures throw Error.
class TurnStore {
 public:
  /// From an entry's last use.
  static constexpr int64_t kLifetime = int64_t{30} * 86'400;

  /// With an empty folder it lives in memory. `now` gives Unix seconds. Past `tenant_bytes`, what a
  /// tenant has used least lately goes.
  TurnStore(const std::filesystem::path& cache_folder, std::function<int64_t()> now,
            size_t tenant_bytes = size_t{256} << 20U);

  std::optional<Json> find(const std::string& tenant, const std::string& key);
  /// The first value under a key stays.
  void add(const std::string& tenant, const std::string& key, const Json& value);

  /// Of all tenants.
  size_t count();
  void clear();

 private:
  bool open(bool create);

  std::filesystem::path path_;
  std::function<int64_t()> now_;
  size_t tenant_bytes_;
  std::mutex mutex_;
  std::optional<Database> database_;
};

}  // namespace reprise
