#include "insight/ledger.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/digest.h"
#include "insight/report.h"

namespace reprise::insight {
namespace {

constexpr int64_t kMinute = 60;
constexpr int64_t kHour = 3600;
constexpr int64_t kDay = 86'400;

constexpr const char* kLedgerSchema = R"(
  CREATE TABLE requests (
    number INTEGER PRIMARY KEY, id TEXT, time INTEGER, tenant TEXT, model TEXT, client TEXT,
    conversation TEXT, earlier TEXT, input INTEGER, cache_read INTEGER, cache_write INTEGER,
    output INTEGER, tier TEXT, ttft_ms REAL, saved_ms REAL, cost REAL, saved_cost REAL,
    lost_cost REAL, reason TEXT, lost_tokens INTEGER, miss TEXT);
  CREATE INDEX by_id ON requests (id);
  CREATE INDEX by_tenant ON requests (tenant);
  CREATE INDEX misses ON requests (tenant) WHERE reason != '';
  CREATE INDEX by_reason ON requests (tenant, reason) WHERE reason != '';
  CREATE TABLE sums (
    span INTEGER, start INTEGER, tenant TEXT, reason TEXT, requests INTEGER, priced INTEGER,
    input INTEGER, cache_read INTEGER, cache_write INTEGER, output INTEGER, lost_tokens INTEGER,
    saved_ms REAL, cost REAL, saved_cost REAL, lost_cost REAL,
    PRIMARY KEY (span, start, tenant, reason)) WITHOUT ROWID;
)";

// A prompt of which the cached share is unknown stays out of the sums, and so of the hit ratio.
constexpr const char* kLedgerFormat2 = R"(
  ALTER TABLE requests ADD COLUMN layout TEXT;
  ALTER TABLE requests ADD COLUMN upstream TEXT;
  ALTER TABLE sums ADD COLUMN unreported INTEGER DEFAULT 0;
  CREATE INDEX unreported ON requests (tenant) WHERE upstream LIKE '%"advice"%';
  DROP TRIGGER IF EXISTS summed;
  CREATE TRIGGER summed AFTER INSERT ON requests BEGIN
    INSERT INTO sums
    SELECT span, new.time / 1000 / span * span, new.tenant, new.reason, 1, new.cost NOT NULL,
      iif(new.cache_read NOT NULL, new.input, 0), ifnull(new.cache_read, 0), new.cache_write,
      new.output, new.lost_tokens, ifnull(new.saved_ms, 0), ifnull(new.cost, 0),
      ifnull(new.saved_cost, 0), ifnull(new.lost_cost, 0), new.upstream LIKE '%"advice"%'
    FROM (SELECT 60 AS span UNION ALL SELECT 3600 UNION ALL SELECT 86400) WHERE true
    ON CONFLICT DO UPDATE SET requests = requests + 1, priced = priced + excluded.priced,
      input = input + excluded.input, cache_read = cache_read + excluded.cache_read,
      cache_write = cache_write + excluded.cache_write, output = output + excluded.output,
      lost_tokens = lost_tokens + excluded.lost_tokens, saved_ms = saved_ms + excluded.saved_ms,
      cost = cost + excluded.cost, saved_cost = saved_cost + excluded.saved_cost,
      lost_cost = lost_cost + excluded.lost_cost, unreported = unreported + excluded.unreported;
  END;
)";

constexpr const char* kLedgerFormat3 = "ALTER TABLE requests ADD COLUMN reuse TEXT;";

// No reader's key is known to match a gateway's earlier records.
constexpr const char* kLedgerFormat4 = R"(
  ALTER TABLE requests ADD COLUMN sender TEXT;
  UPDATE requests SET sender = 'unknown' WHERE tenant = '' AND upstream != '';
  ALTER TABLE requests ADD COLUMN response TEXT;
  ALTER TABLE requests ADD COLUMN first_round TEXT;
  ALTER TABLE requests ADD COLUMN owner INTEGER;
  CREATE INDEX by_owner ON requests (owner) WHERE owner > 1;
  CREATE INDEX by_response ON requests (response) WHERE response != '';
  CREATE INDEX by_first_round ON requests (first_round) WHERE first_round != '';
  CREATE INDEX by_earlier ON requests (earlier) WHERE reason != '';
)";

constexpr const char* kLedgerFormat5 = R"(
  ALTER TABLE requests ADD COLUMN reply TEXT;
  CREATE INDEX by_reply ON requests (reply) WHERE reply != '';
)";

std::string text_or_empty(const Json& json) {
  return json.is_null() ? "" : dump_json(json);
}

Record record_in(const Database::Rows& row) {
  Record record{row.text(1), row.integer(2), row.text(4), row.text(5), row.text(6), row.text(7)};
  record.usage = {.prompt_tokens = row.count(8) + row.count(9) + row.count(10),
                  .cached_tokens = row.count(9),
                  .written_tokens = row.count(10),
                  .completion_tokens = row.count(11)};
  record.tier = row.text(12);
  record.ttft_ms = row.real_or_null(13);
  record.saved_ms = row.real_or_null(14);
  if (row.real_or_null(15)) record.costs = {row.real(15), row.real(16), row.real(17)};
  if (!row.bytes(20).empty()) record.miss = read_miss(parse_json(row.bytes(20)));
  if (!row.bytes(21).empty()) record.layout = parse_json(row.bytes(21));
  if (!row.bytes(22).empty()) record.upstream = parse_json(row.bytes(22));
  if (!row.bytes(23).empty()) record.usage.reuse = parse_json(row.bytes(23));
  record.sender = row.text(24);
  record.response = row.text(25);
  record.first_round = row.text(26);
  if (!row.real_or_null(9))
    record.counts = row.real_or_null(8) ? Record::Counts::kNoCache : Record::Counts::kNone;
  return record;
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
    database.run("UPDATE requests SET miss = ?, layout = ? WHERE id = ?",
                 record.miss ? dump_json(miss_json(*record.miss)) : "",
                 text_or_empty(record.layout), record.id);
  }
}

struct Sums {
  void add(const Database::Rows& row) {
    for (size_t index = 0; index < values.size(); ++index)
      values[index] += row.real(static_cast<int>(index) + 3);
    misses += row.bytes(2).empty() ? 0 : row.count(3);
    unreported += row.count(14);
  }

  // A cost that no request has is unknown.
  Json json() const {
    constexpr std::array kKeys = {"requests",      "priced_requests",    "input_tokens",
                                  "cached_tokens", "cache_write_tokens", "output_tokens",
                                  "lost_tokens",   "saved_ms",           "cost",
                                  "saved_cost",    "lost_cost"};
    constexpr size_t kFirstCost = 8;
    Json fields = {{"misses", misses}, {"unreported_requests", unreported}};
    for (size_t index = 0; index < values.size(); ++index) {
      Json& field = fields[kKeys[index]];
      if (index < kFirstCost) field = std::llround(values[index]);
      if (index >= kFirstCost && values[1] > 0) field = values[index];
    }
    return fields;
  }

  std::array<double, 11> values{};
  size_t misses = 0;
  size_t unreported = 0;
};

template <class Key>
Json listed(const std::map<Key, Sums>& groups, const char* name) {
  Json list = Json::array();
  for (const auto& [key, sums] : groups) list.emplace_back(sums.json())[name] = key;
  return list;
}

}  // namespace

std::string tenant_label(const std::string& tenant) {
  constexpr size_t kDigits = 16;
  return tenant.starts_with("key ") ? "key " + sha256_hex(tenant).substr(0, kDigits) : tenant;
}

Ledger::Ledger(const std::filesystem::path& path, size_t most_bytes)
    : file_(path, {kLedgerSchema, kLedgerFormat2, kLedgerFormat3, kLedgerFormat4, kLedgerFormat5},
            // The journal would otherwise take 4 MiB beyond the ledger's size.
            [](Database& database) { database.script("PRAGMA wal_autocheckpoint = 128"); }),
      most_bytes_(most_bytes) {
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
      "?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
      record.id, time, tenant, record.model, record.client, record.conversation, record.earlier,
      known(usage.plain_tokens(), Record::Counts::kNoCache),
      known(usage.cached_tokens, Record::Counts::kAll), usage.written_tokens,
      usage.completion_tokens, record.tier, record.ttft_ms, record.saved_ms, cost(&Costs::paid),
      cost(&Costs::saved), cost(&Costs::lost), std::string(miss ? reason_name(miss->reason) : ""),
      miss ? miss->lost_tokens : 0, miss ? dump_json(miss_json(*miss)) : "",
      text_or_empty(record.layout), text_or_empty(record.upstream), text_or_empty(usage.reuse),
      record.sender, record.response, record.first_round, record.owner, record.reply);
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
                                        response, tenant);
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
  return database->query("SELECT DISTINCT owner FROM requests WHERE owner > 1")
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
      id, tenant);
  return row.first(record_in);
}

Ledger::Page Ledger::list(const std::string& tenant, const Filter& filter) {
  const char* sql =
      "SELECT * FROM requests INDEXED BY by_reason WHERE tenant = ?1 AND number < ?2 AND reason != "
      "'' "
      "AND reason = ?3 ORDER BY number DESC LIMIT ?4";
  if (filter.reason.empty()) {
    sql =
        "SELECT * FROM requests INDEXED BY by_tenant WHERE tenant = ?1 AND number < ?2 ORDER BY "
        "number DESC LIMIT ?4";
  } else if (filter.reason == "any") {
    sql =
        "SELECT * FROM requests INDEXED BY misses WHERE tenant = ?1 AND number < ?2 AND reason != "
        "'' ORDER BY number DESC LIMIT ?4";
  }
  const DatabaseFile::Turn database = file_.use();
  Database::Rows rows = database->query(sql, tenant, filter.before, filter.reason, filter.most);
  Page page;
  while (rows.next()) {
    page.records.push_back(record_in(rows));
    if (page.records.size() == filter.most) page.before = rows.integer(0);
  }
  return page;
}

// The advice of the newest request whose usage was not reported.
Json Ledger::usage_advice(const std::string& tenant) {
  const DatabaseFile::Turn database = file_.use();
  Database::Rows row = database->query(R"(
      SELECT upstream FROM requests INDEXED BY unreported
      WHERE tenant = ? AND upstream LIKE '%"advice"%' ORDER BY number DESC LIMIT 1)",
                                       tenant);
  return row.next() ? member(parse_json(row.bytes(0)), "advice") : Json();
}

Json Ledger::summary(const std::optional<std::string>& tenant, int64_t since, int64_t step) {
  const int64_t span = step % kDay == 0 ? kDay : (step % kHour == 0 ? kHour : kMinute);
  Sums all;
  std::map<int64_t, Sums> steps;
  std::map<std::string, Sums> reasons;
  std::map<std::string, Sums> tenants;
  {
    const DatabaseFile::Turn database = file_.use();
    Database::Rows rows = database->query(R"(
        SELECT start, tenant, reason, requests, priced, input, cache_read, cache_write, output,
               lost_tokens, saved_ms, cost, saved_cost, lost_cost, unreported
        FROM sums WHERE span = ? AND start >= ? AND (? OR tenant = ?))",
                                          span, since, !tenant, tenant.value_or(""));
    while (rows.next()) {
      all.add(rows);
      steps[rows.integer(0) / step * step].add(rows);
      tenants[rows.text(1)].add(rows);
      if (!rows.bytes(2).empty()) reasons[rows.text(2)].add(rows);
    }
  }
  Json causes = listed(reasons, "reason");
  rank_causes(causes.get_ref<Json::array_t&>(), all.values[0] == all.values[1]);
  Json result = {{"since", since},
                 {"step", step},
                 {"totals", all.json()},
                 {"steps", listed(steps, "start")},
                 {"causes", std::move(causes)}};
  if (tenant && all.unreported > 0) result["usage_advice"] = usage_advice(*tenant);
  if (!tenant) result["tenants"] = listed(tenants, "tenant");
  return result;
}

}  // namespace reprise::insight
