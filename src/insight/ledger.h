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
  /// Gateways see only what gateways have written, and servers of models only the rest.
  Ledger(const std::filesystem::path& path, size_t most_bytes, bool is_gateways = false);

  /// `record.time` must be set.
  void add(const std::string& tenant, const Record& record);
  /// The records of all requests that a gateway has made for the provider's stored response.
  std::vector<Record> rounds_of(const std::string& tenant, const std::string& response);
  /// The records of `owner` that have not been redacted, with their requests' other rounds.
  std::vector<Record> rounds_of(Owner owner);
  /// Takes the text of a deleted request, and of all requests of `owners`, out of their records and
  /// out of those that were compared with them. Returns the ids of those that it has changed.
  std::vector<std::string> redact(const std::string& id, std::span<const Owner> owners = {});
  /// The owners of the models' records that have not been redacted.
  std::vector<Owner> deletable_owners();
  void clear();

  /// Finds a record by its `id` or its `reply`.
  std::optional<Record> find(const std::string& tenant, const std::string& id);

  /// Which of a tenant's requests are meant. An empty text allows any.
  struct Filter {
    /// In Unix seconds.
    int64_t since = 0;
    /// A reason's name, or "any" for all misses.
    std::string reason;
    std::string model;
    std::string client;
    std::string outcome;
    std::string conversation;
    /// The conversations that are subagents of this one.
    std::string parent;
    /// The start of a request's or a conversation's id, or a part of a title.
    std::string search;
    /// If set, titles of other senders are neither searched nor shown.
    std::optional<std::string> sender;
  };

  struct Page {
    /// The newest first.
    std::vector<Record> records;
    /// The `before` of the next page, if there is one.
    std::optional<int64_t> before;
  };
  /// Up to `most` records, which have started before the one with the number `before`.
  Page list(const std::string& tenant, const Filter& filter, size_t most,
            std::optional<int64_t> before = {});

  /// Up to `most` conversations: those whose misses have cost the most, and then the newest.
  Json conversations(const std::string& tenant, const Filter& filter, size_t most);

  /// The sums in all, for each `step` of seconds, and for each reason. With `of_all`, they are
  /// those of all tenants, and for each of them too, unless the filter names requests.
  Json summary(const std::string& tenant, const Filter& filter, int64_t step, bool of_all = false);

 private:
  void make_room(Database& database) const;

  DatabaseFile file_;
  size_t most_bytes_;
  std::string prefix_;  // Before each tenant's label.
};

}  // namespace reprise::insight
