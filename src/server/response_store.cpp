#include "server/response_store.h"

#include <ranges>
#include <utility>
#include <vector>

#include "base/digest.h"

namespace reprise {
namespace {

constexpr const char* kResponsesSchema = R"(
  CREATE TABLE responses (id TEXT PRIMARY KEY, tenant TEXT, previous TEXT, created INTEGER,
                          hidden INTEGER, bytes INTEGER, items TEXT, response TEXT);
  CREATE INDEX by_previous ON responses (previous);
  CREATE INDEX by_age ON responses (created) WHERE NOT hidden;
  CREATE INDEX by_tenant ON responses (tenant, created) WHERE NOT hidden;
  CREATE TABLE tenants (tenant TEXT PRIMARY KEY, bytes INTEGER);
  CREATE TRIGGER added AFTER INSERT ON responses BEGIN
    INSERT INTO tenants VALUES (new.tenant, new.bytes) ON CONFLICT DO UPDATE SET bytes = bytes + new.bytes;
  END;
  CREATE TRIGGER changed AFTER UPDATE OF bytes ON responses BEGIN
    UPDATE tenants SET bytes = bytes + new.bytes - old.bytes WHERE tenant = new.tenant;
  END;
  CREATE TRIGGER removed AFTER DELETE ON responses BEGIN
    UPDATE tenants SET bytes = bytes - old.bytes WHERE tenant = old.tenant;
  END;
)";

}  // namespace

ResponseStore::ResponseStore(const std::filesystem::path& cache_folder,
                             std::function<int64_t()> now, size_t tenant_bytes)
    : path_(cache_folder / "responses" / "responses.db"),
      now_(std::move(now)),
      tenant_bytes_(tenant_bytes) {}

bool ResponseStore::open(bool create) {
  if (!std::filesystem::exists(path_)) database_.reset();
  if (database_) return true;
  if (!create && !std::filesystem::exists(path_)) return false;
  database_ = open_store(path_, {kResponsesSchema});
  return true;
}

template <class Work>
void ResponseStore::change(Work work) {
  try {
    database_->script("BEGIN IMMEDIATE");
    work();
    database_->script("COMMIT");
  } catch (const std::exception&) {
    database_.reset();
    throw;
  }
}

void ResponseStore::add(const std::string& tenant, const Json& input, const Json& response) {
  const std::string id = response.at("id");
  const auto previous = member_or<std::string>(response, "previous_response_id", "");
  const std::string items = dump_json({{"input", input}, {"output", response.at("output")}});
  const std::string text = dump_json(response);
  const std::scoped_lock lock(mutex_);
  open(true);
  change([&] {
    if (!previous.empty() && database_->run("SELECT 1 FROM responses WHERE id = ?", previous) == 0)
      throw Error("{} has been deleted meanwhile", previous);
    database_->run("INSERT INTO responses VALUES (?, ?, ?, ?, 0, ?, ?, ?)", id, sha256_hex(tenant),
                   previous, now_(), items.size() + text.size(), items, text);
    make_room(sha256_hex(tenant), id);
  });
}

std::optional<Json> ResponseStore::find(const std::string& tenant, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (!open(false)) return std::nullopt;
  Database::Rows row = database_->query(
      "SELECT response FROM responses WHERE id = ? AND tenant = ? AND NOT hidden AND created > ?",
      id, sha256_hex(tenant), now_() - kLifetime);
  if (!row.next()) return std::nullopt;
  return Json::parse(row.bytes(0));
}

std::optional<Json> ResponseStore::history(const std::string& tenant, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (!open(false)) return std::nullopt;
  Database::Rows rows = database_->query(R"(
      WITH RECURSIVE chain (depth, previous, items) AS (
        SELECT 0, previous, items FROM responses
        WHERE id = ? AND tenant = ? AND NOT hidden AND created > ?
        UNION ALL
        SELECT depth + 1, r.previous, r.items FROM chain JOIN responses r ON r.id = chain.previous)
      SELECT items FROM chain)",
                                         id, sha256_hex(tenant), now_() - kLifetime);
  std::vector<Json> turns;
  while (rows.next()) turns.push_back(Json::parse(rows.bytes(0)));
  if (turns.empty()) return std::nullopt;
  Json items = Json::array();
  for (Json& turn : std::views::reverse(turns)) {
    for (const char* key : {"input", "output"}) {
      for (Json& item : turn.at(key)) items.push_back(std::move(item));
    }
  }
  return items;
}

bool ResponseStore::remove(const std::string& tenant, const std::string& id) {
  if (!find(tenant, id)) return false;
  const std::scoped_lock lock(mutex_);
  if (!open(false)) return false;
  change([&] { drop(id); });
  database_->script("PRAGMA wal_checkpoint(TRUNCATE)");
  return true;
}

std::optional<Json> ResponseStore::row(const std::string& tenant, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (!open(false)) return std::nullopt;
  Database::Rows row = database_->query(
      "SELECT previous, created, items, iif(hidden, 'null', response) FROM responses WHERE id = ? "
      "AND tenant = ?",
      id, sha256_hex(tenant));
  if (!row.next()) return std::nullopt;
  return Json{{"id", id},
              {"previous", row.bytes(0)},
              {"created", row.integer(1)},
              {"items", Json::parse(row.bytes(2))},
              {"response", Json::parse(row.bytes(3))}};
}

std::string ResponseStore::first_before(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (!open(false)) return "";
  Database::Rows first = database_->query(R"(
      WITH RECURSIVE chain (id, previous) AS (
        SELECT id, previous FROM responses WHERE id = ?
        UNION ALL
        SELECT r.id, r.previous FROM chain JOIN responses r ON r.id = chain.previous)
      SELECT id FROM chain WHERE previous = '')",
                                          id);
  return first.next() ? std::string(first.bytes(0)) : "";
}

void ResponseStore::put(const std::string& tenant, std::span<const Json> rows) {
  const std::scoped_lock lock(mutex_);
  open(true);
  change([&] {
    for (const Json& row : std::views::reverse(rows)) {
      const std::string items = dump_json(row.at("items"));
      const std::string text = row.at("response").is_null() ? "" : dump_json(row.at("response"));
      database_->run("INSERT OR IGNORE INTO responses VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, ''))",
                     row.at("id").get<std::string>(), sha256_hex(tenant),
                     row.at("previous").get<std::string>(), row.at("created").get<int64_t>(),
                     text.empty(), items.size() + text.size(), items, text);
    }
    make_room(sha256_hex(tenant), rows.front().at("id"));
  });
}

size_t ResponseStore::count() {
  const std::scoped_lock lock(mutex_);
  if (!open(false)) return 0;
  return static_cast<size_t>(database_->run(
      "SELECT count(*) FROM responses WHERE NOT hidden AND created > ?", now_() - kLifetime));
}

void ResponseStore::clear() {
  const std::scoped_lock lock(mutex_);
  if (open(false)) database_->script("DELETE FROM responses; PRAGMA wal_checkpoint(TRUNCATE)");
}

// Hides a response, and deletes the hidden ones from there back that no other follows.
void ResponseStore::drop(std::string id) {
  database_->run(
      "UPDATE responses SET hidden = 1, response = NULL, bytes = length(CAST(items AS BLOB)) WHERE "
      "id = ?",
      id);
  while (!id.empty()) {
    Database::Rows deleted = database_->query(R"(
        DELETE FROM responses
        WHERE id = ?1 AND hidden AND NOT EXISTS (SELECT 1 FROM responses WHERE previous = ?1)
        RETURNING previous)",
                                              id);
    id = deleted.next() ? std::string(deleted.bytes(0)) : "";
  }
}

void ResponseStore::make_room(const std::string& tenant, const std::string& newest) {
  const auto first_id = [](Database::Rows rows) {
    return rows.next() ? std::string(rows.bytes(0)) : "";
  };
  while (true) {
    std::string id = first_id(database_->query(
        "SELECT id FROM responses WHERE NOT hidden AND created <= ? LIMIT 1", now_() - kLifetime));
    if (id.empty() &&
        std::cmp_greater(database_->run("SELECT bytes FROM tenants WHERE tenant = ?", tenant),
                         tenant_bytes_)) {
      id =
          first_id(database_->query("SELECT id FROM responses WHERE tenant = ? AND NOT hidden "
                                    "ORDER BY created, rowid LIMIT 1",
                                    tenant));
    }
    if (id.empty() || id == newest) return;
    drop(std::move(id));
  }
}

}  // namespace reprise
