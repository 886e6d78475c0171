#include "server/turn_store.h"

#include <utility>

#include "base/digest.h"

namespace reprise {
namespace {

constexpr const char* kTurnsSchema = R"(
  CREATE TABLE turns (tenant TEXT, key TEXT, used INTEGER, bytes INTEGER, value TEXT,
                      UNIQUE (tenant, key));
  CREATE INDEX by_use ON turns (used);
  CREATE INDEX by_tenant ON turns (tenant, used);
  CREATE TABLE tenants (tenant TEXT PRIMARY KEY, bytes INTEGER);
  CREATE TRIGGER added AFTER INSERT ON turns BEGIN
    INSERT INTO tenants VALUES (new.tenant, new.bytes) ON CONFLICT DO UPDATE SET bytes = bytes + new.bytes;
  END;
  CREATE TRIGGER removed AFTER DELETE ON turns BEGIN
    UPDATE tenants SET bytes = bytes - old.bytes WHERE tenant = old.tenant;
  END;
)";

}  // namespace

TurnStore::TurnStore(const std::filesystem::path& cache_folder, std::function<int64_t()> now,
                     size_t tenant_bytes)
    : path_(cache_folder.empty() ? "" : cache_folder / "turns" / "turns.db"),
      now_(std::move(now)),
      tenant_bytes_(tenant_bytes) {}

bool TurnStore::open(bool create) {
  const bool is_there = path_.empty() || std::filesystem::exists(path_);
  if (!is_there) database_.reset();
  if (!database_ && (is_there || create)) database_ = open_store(path_, {kTurnsSchema});
  return database_.has_value();
}

std::optional<Json> TurnStore::find(const std::string& tenant, const std::string& key) {
  // So that a request does not write once for each of its turns.
  constexpr int64_t kUseGrain = 3600;
  const std::scoped_lock lock(mutex_);
  if (!open(false)) return std::nullopt;
  const int64_t now = now_();
  std::optional<Json> value;
  std::optional<int64_t> stale;
  if (Database::Rows row = database_->query(
          "SELECT value, used, rowid FROM turns WHERE tenant = ? AND key = ? AND used > ?",
          sha256_hex(tenant), key, now - kLifetime);
      row.next()) {
    value = Json::parse(row.bytes(0));
    if (row.integer(1) + kUseGrain <= now) stale = row.integer(2);
  }
  if (stale) database_->run("UPDATE turns SET used = ? WHERE rowid = ?", now, *stale);
  return value;
}

void TurnStore::add(const std::string& tenant, const std::string& key, const Json& value) {
  constexpr size_t kRowBytes = 384;
  const std::string owner = sha256_hex(tenant);
  const std::string text = dump_json(value);
  const std::scoped_lock lock(mutex_);
  open(true);
  database_->run("DELETE FROM turns WHERE used <= ?", now_() - kLifetime);
  database_->run("INSERT INTO turns VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", owner, key,
                 now_(), text.size() + kRowBytes, text);
  while (std::cmp_greater(database_->run("SELECT bytes FROM tenants WHERE tenant = ?", owner),
                          tenant_bytes_) &&
         database_->run("DELETE FROM turns WHERE rowid = (SELECT rowid FROM turns WHERE tenant = ? "
                        "ORDER BY used, rowid LIMIT 1) RETURNING 1",
                        owner) != 0) {
  }
}

size_t TurnStore::count() {
  const std::scoped_lock lock(mutex_);
  if (!open(false)) return 0;
  return static_cast<size_t>(
      database_->run("SELECT count(*) FROM turns WHERE used > ?", now_() - kLifetime));
}

void TurnStore::clear() {
  const std::scoped_lock lock(mutex_);
  if (open(false)) database_->script("DELETE FROM turns; PRAGMA wal_checkpoint(TRUNCATE)");
}

}  // namespace reprise
