#include "insight/ledger.h"

#include <set>
#include <utility>

#include "base/digest.h"
#include "insight/ledger_format.h"

namespace reprise::insight {
namespace {

std::string text_or_empty(const Json& json) {
  return json.is_null() ? "" : dump_json(json);
}

// Adds the ids of the records that it changes to `changed`.
void redact_one(Database& database, const std::string& id, std::vector<std::string>& changed) {
  std::vector<Record> records;
  for (Database::Rows rows = database.query(R"(
           SELECT * FROM requests INDEXED BY by_id WHERE id = ?1 UNION
           SELECT * FROM requests INDEXED BY by_earlier WHERE earlier = ?1 AND reason != '')",
                                            id);
       rows.next();) {
    Record record = record_in(rows);
    if (record.id != id) {
      remove_earlier_text(*record.miss);
    } else if (!remove_excerpts(record)) {
      continue;
    }
    records.push_back(std::move(record));
  }
  for (const Record& record : records) {
    changed.push_back(record.id);
    database.run("UPDATE requests SET miss = ?, layout = ?, title = ? WHERE id = ?",
                 record.miss ? dump_json(miss_json(*record.miss)) : "",
                 text_or_empty(record.layout), record.title, record.id);
  }
}

}  // namespace

std::string tenant_label(const std::string& tenant) {
  constexpr size_t kDigits = 16;
  return tenant.starts_with("key ") ? "key " + sha256_hex(tenant).substr(0, kDigits) : tenant;
}

Ledger::Ledger(const std::filesystem::path& path, size_t most_bytes, bool is_gateways)
    : file_(path, ledger_formats(),
            // The journal would otherwise take 4 MiB beyond the ledger's size.
            [](Database& database) { database.script("PRAGMA wal_autocheckpoint = 128"); }),
      most_bytes_(most_bytes),
      prefix_(is_gateways ? kGatewayPrefix : "") {
  file_.use();
}

void Ledger::add(const std::string& tenant, const Record& record) {
  const Usage& usage = record.usage;
  const std::optional<Miss>& miss = record.miss;
  const int64_t time = record.time.value_or(0);
  const auto cost = [&](double Costs::* part) {
    return record.costs ? std::optional((*record.costs).*part) : std::nullopt;
  };
  const auto known = [&](size_t count, Record::Counts least) {
    return record.counts <= least ? std::optional(count) : std::nullopt;
  };
  const DatabaseFile::Turn database = file_.use();
  const int64_t number = database->run(
      "INSERT INTO requests VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
      "?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
      record.id, time, prefix_ + tenant, record.model, record.client, record.conversation,
      record.earlier, known(usage.plain_tokens(), Record::Counts::kNoCache),
      known(usage.cached_tokens, Record::Counts::kAll), usage.written_tokens,
      usage.completion_tokens, record.tier, record.ttft_ms, record.saved_ms, cost(&Costs::paid),
      cost(&Costs::saved), cost(&Costs::lost), std::string(miss ? reason_name(miss->reason) : ""),
      miss ? miss->lost_tokens : 0, miss ? dump_json(miss_json(*miss)) : "",
      text_or_empty(record.layout), text_or_empty(record.upstream), text_or_empty(usage.reuse),
      record.sender, record.response, record.first_round, record.owner, record.reply,
      record.outcome, record.uncomputed_tokens, record.compared, record.title, record.parent);
  constexpr int64_t kEvery = 32;
  if (number % kEvery == 1) make_room(*database);
}

void Ledger::make_room(Database& database) const {
  // The earliest of many readings, so that a clock that is wrong for a while drops no sums.
  const int64_t now = database.run(
      "SELECT min(time) / 1000 FROM (SELECT time FROM requests ORDER BY number DESC LIMIT 256)");
  for (const auto& [span, kept] :
       {std::pair(kMinute, 2 * kDay), {kHour, 40 * kDay}, {kDay, 400 * kDay}})
    database.run("DELETE FROM sums WHERE span = ? AND start < ?", span, now - kept);
  const auto bytes = [&] {
    return (database.run("PRAGMA page_count") - database.run("PRAGMA freelist_count")) *
           database.run("PRAGMA page_size");
  };
  constexpr size_t kSlack = 128 << 10;  // For the rows until this is next called.
  while (std::cmp_greater(bytes() + kSlack, most_bytes_) &&
         database.run(
             "DELETE FROM requests WHERE number < min((SELECT min(number) + 256 FROM requests), "
             "(SELECT max(number) FROM requests)) RETURNING 1") != 0) {
  }
}

std::vector<Record> Ledger::rounds_of(const std::string& tenant, const std::string& response) {
  const DatabaseFile::Turn database = file_.use();
  Database::Rows rows = database->query(R"(
      WITH first (id) AS (
        SELECT iif(first_round = '', id, first_round) FROM requests INDEXED BY by_response
        WHERE response = ? AND response != '' AND tenant = ?)
      SELECT * FROM requests WHERE id IN first UNION
      SELECT * FROM requests WHERE first_round IN first AND first_round != '')",
                                        response, prefix_ + tenant);
  return rows.all(record_in);
}

std::vector<Record> Ledger::rounds_of(Owner owner) {
  const DatabaseFile::Turn database = file_.use();
  Database::Rows rows = database->query(R"(
      WITH first (id) AS (
        SELECT iif(first_round = '', id, first_round) FROM requests INDEXED BY by_owner
        WHERE owner = ? AND owner > 1)
      SELECT * FROM requests WHERE id IN first UNION
      SELECT * FROM requests WHERE first_round IN first AND first_round != '')",
                                        owner);
  return rows.all(record_in);
}

std::vector<std::string> Ledger::redact(const std::string& id, std::span<const Owner> owners) {
  const DatabaseFile::Turn database = file_.use();
  Transaction transaction(*database);
  std::set<std::string> ids;
  if (!id.empty()) ids.insert(id);
  for (const Owner owner : owners) {
    for (Database::Rows rows = database->query(
             "UPDATE requests SET owner = NULL WHERE owner = ? AND owner > 1 RETURNING id", owner);
         rows.next();)
      ids.emplace(rows.bytes(0));
  }
  std::vector<std::string> changed;
  for (const std::string& deleted : ids) redact_one(*database, deleted, changed);
  transaction.commit();
  if (!changed.empty()) database->scrub();
  return changed;
}

std::vector<Owner> Ledger::deletable_owners() {
  const DatabaseFile::Turn database = file_.use();
  return database
      ->query("SELECT DISTINCT owner FROM requests WHERE owner > 1 AND tenant NOT GLOB ? || '*'",
              std::string(kGatewayPrefix))
      .all(first_column<Owner>);
}

void Ledger::clear() {
  const DatabaseFile::Turn database = file_.use();
  database->script("DELETE FROM requests; DELETE FROM sums");
  database->scrub();
}

std::optional<Record> Ledger::find(const std::string& tenant, const std::string& id) {
  const DatabaseFile::Turn database = file_.use();
  Database::Rows row = database->query(
      R"(
      SELECT * FROM requests INDEXED BY by_id WHERE id = ?1 AND tenant = ?2 UNION ALL
      SELECT * FROM requests INDEXED BY by_reply WHERE reply = ?1 AND reply != '' AND tenant = ?2)",
      id, prefix_ + tenant);
  return row.first(record_in);
}

}  // namespace reprise::insight
