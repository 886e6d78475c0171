#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/database_file.h"
#include "base/json.h"
#include "semantic_cache/embedding.h"

namespace reprise::semantic {

struct Entry {
  /// The id of the request that was given this answer.
  std::string id;
  std::string question;
  Json answer;
};

/// Stored answers, as docs/formats.md specifies them. A *scope* is a digest of all that must match
/// exactly. Any thread and any number of servers may use one folder. Failures throw Error.
class Store {
 public:
  struct Limits {
    int64_t seconds = 86'400;
    /// Past this, a tenant's least recently used entries are evicted.
    size_t tenant_bytes = size_t{256} << 20U;
  };

  static std::filesystem::path path_in(const std::filesystem::path& cache_folder);

  /// A damaged file is made anew. With an empty path the store is in memory. `now` gives
  /// Unix seconds.
  Store(const std::filesystem::path& path, Limits limits, std::function<int64_t()> now);

  /// The first answer to a question stays. Without an embedding, only an exact match finds it.
  void add(const std::string& tenant, const std::string& scope, const Entry& entry,
           const Embedding& embedding);

  /// The number of the entry with exactly this question. Numbers rise, and none is used twice.
  std::optional<int64_t> find(const std::string& scope, const std::string& question);
  /// None if the entry has expired or is gone.
  std::optional<Entry> read(int64_t number);
  void note_use(int64_t number);

  /// Hands on up to `most` of a scope's embeddings whose numbers are above `after`, in order.
  void scan(const std::string& scope, int64_t after, size_t most,
            const std::function<void(int64_t number, std::string_view embedding)>& take);
  size_t count(const std::string& scope);

  /// Removes one of a tenant's entries, or with no id all of them. Returns how many.
  size_t remove(const std::string& tenant, const std::optional<std::string>& id);

  /// Removes the answer that a deleted request was given, whoever its tenant.
  void forget(const std::string& id);

  /// These two are for all tenants' entries.
  size_t count();
  void clear();

 private:
  void drop_expired(Database& database);

  Limits limits_;
  std::function<int64_t()> now_;
  DatabaseFile file_;
};

}  // namespace reprise::semantic
