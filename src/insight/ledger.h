#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/database_file.h"
#include "insight/record.h"

namespace reprise::insight {

/// A tenant's name as the ledger has it, from which no key can be told.
std::string tenant_label(const std::string& tenant);

/// A row for each request, as docs/formats.md specifies it. Any thread and any number of servers
/// may use one file. Failures throw Error.
class Ledger {
 public:
  /// An empty path means memory. Past `most_bytes` the oldest rows go, and their sums stay.
  Ledger(const std::filesystem::path& path, size_t most_bytes);

  /// `record.time` must be set.
  void add(const std::string& tenant, const Record& record);
  /// The records of all requests that a gateway has made for the provider's stored response.
  std::vector<Record> rounds_of(const std::string& tenant, const std::string& response);
  /// The records of `owner` that have not been redacted, with their requests' other rounds.
  std::vector<Record> rounds_of(Owner owner);
  /// Takes the text of a deleted request, and of all requests of `owners`, out of their records and
  /// out of those that were compared with them. Returns the ids of those that it has changed.
  std::vector<std::string> redact(const std::string& id, std::span<const Owner> owners = {});
  /// The owners of the records that have not been redacted.
  std::vector<Owner> deletable_owners();
  void clear();

  /// Finds a record by its `id` or its `reply`.
  std::optional<Record> find(const std::string& tenant, const std::string& id);

  struct Filter {
    /// Only rows before the one with this number.
    int64_t before = INT64_MAX;
    size_t most = 100;
    /// A reason's name, "any" for all misses, or empty for all requests.
    std::string reason;
  };
  struct Page {
    /// The newest first.
    std::vector<Record> records;
    /// The filter's `before` for the next page, if there may be one.
    std::optional<int64_t> before;
  };
  Page list(const std::string& tenant, const Filter& filter);

  /// The sums from `since` on, in Unix seconds: in all, for each `step` of time, and for each
  /// reason. With no tenant they are those of all, and for each tenant too. The time that this
  /// takes does not depend on the number of requests.
  Json summary(const std::optional<std::string>& tenant, int64_t since, int64_t step);

 private:
  void make_room(Database& database) const;
  Json usage_advice(const std::string& tenant);

  DatabaseFile file_;
  size_t most_bytes_;
};

}  // namespace reprise::insight
