#include "semantic_cache/store.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "base/clock.h"
#include "base/digest.h"

namespace reprise::semantic {
namespace {

constexpr const char* kAnswersSchema = R"(
  CREATE TABLE answers (
    number INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT, scope TEXT, digest TEXT, id TEXT,
    made INTEGER, expires INTEGER, used INTEGER, bytes INTEGER, question TEXT, answer TEXT,
    UNIQUE (scope, digest));
  CREATE INDEX by_id ON answers (id);
  CREATE INDEX by_expiry ON answers (expires);
  CREATE INDEX by_use ON answers (tenant, used);
  CREATE TABLE embeddings (scope TEXT, number INTEGER, embedding BLOB,
                           PRIMARY KEY (scope, number)) WITHOUT ROWID;
  CREATE TABLE tenants (tenant TEXT PRIMARY KEY, bytes INTEGER);
  CREATE TRIGGER added AFTER INSERT ON answers BEGIN
    INSERT INTO tenants VALUES (new.tenant, new.bytes)
    ON CONFLICT DO UPDATE SET bytes = bytes + new.bytes;
  END;
  CREATE TRIGGER removed AFTER DELETE ON answers BEGIN
    UPDATE tenants SET bytes = bytes - old.bytes WHERE tenant = old.tenant;
    DELETE FROM embeddings WHERE scope = old.scope AND number = old.number;
  END;
)";

// Indexes in memory know entries by number, so a file that is made anew must not use one again.
void start_numbers_from_the_clock(Database& database) {
  constexpr int64_t kNumbersAMillisecond = 1000;
  if (database.run("SELECT count(*) FROM sqlite_sequence") == 0)
    database.run("INSERT INTO sqlite_sequence VALUES ('answers', ?)",
                 unix_milliseconds() * kNumbersAMillisecond);
}

}  // namespace

std::filesystem::path Store::path_in(const std::filesystem::path& cache_folder) {
  return cache_folder / "answers" / "answers.db";
}

Store::Store(const std::filesystem::path& path, Limits limits, std::function<int64_t()> now)
    : limits_(limits),
      now_(std::move(now)),
      file_(path, {kAnswersSchema}, start_numbers_from_the_clock) {
  try {
    const DatabaseFile::Turn database = file_.use();
    database->run("SELECT (SELECT count(*) FROM answers) + (SELECT count(*) FROM tenants)");
    drop_expired(*database);
  } catch (const DatabaseDamaged& damage) {
    // The store holds nothing that cannot be asked again.
    if (!file_.discard_if_damaged()) throw;
    spdlog::warn("answers: all are dropped, because {}", damage.what());
  }
}

void Store::drop_expired(Database& database) {
  database.run("DELETE FROM answers WHERE expires <= ?", now_());
}

void Store::add(const std::string& tenant, const std::string& scope, const Entry& entry,
                const Embedding& embedding) {
  constexpr size_t kRowBytes = 768;
  const std::string owner = sha256_hex(tenant);
  const std::string digest = sha256_hex(entry.question);
  const std::string answer = dump_json(entry.answer);
  const size_t bytes = entry.question.size() + answer.size() + embedding.size() + kRowBytes;
  if (bytes > limits_.tenant_bytes) return;
  const DatabaseFile::Turn database = file_.use();
  const int64_t now = now_();
  // Other servers scan by number, so they must see no entry before its embedding.
  Transaction transaction(*database);
  drop_expired(*database);
  database->run("DELETE FROM answers WHERE scope = ? AND digest = ? AND made <= ?", scope, digest,
                now - limits_.seconds);
  const int64_t number = database->run(
      "INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING "
      "RETURNING number",
      owner, scope, digest, entry.id, now, now + limits_.seconds, now, bytes, entry.question,
      answer);
  if (number != 0 && !embedding.empty())
    database->run("INSERT INTO embeddings VALUES (?, ?, ?)", scope, number, bytes_of(embedding));
  while (std::cmp_greater(database->run("SELECT bytes FROM tenants WHERE tenant = ?", owner),
                          limits_.tenant_bytes) &&
         database->run("DELETE FROM answers WHERE number = (SELECT number FROM answers WHERE "
                       "tenant = ? ORDER BY used, number LIMIT 1) RETURNING 1",
                       owner) != 0) {
  }
  transaction.commit();
}

std::optional<int64_t> Store::find(const std::string& scope, const std::string& question) {
  const std::string digest = sha256_hex(question);
  const int64_t number =
      file_.use()->run("SELECT number FROM answers WHERE scope = ? AND digest = ?", scope, digest);
  return number == 0 ? std::nullopt : std::optional(number);
}

// The shorter lifetime holds: the one that the entry was stored with, or this server's.
std::optional<Entry> Store::read(int64_t number) {
  const DatabaseFile::Turn database = file_.use();
  Database::Rows row = database->query(
      "SELECT id, question, answer FROM answers WHERE number = ?1 AND expires > ?2 AND "
      "made > ?2 - ?3",
      number, now_(), limits_.seconds);
  if (!row.next()) return std::nullopt;
  return Entry{row.text(0), row.text(1), parse_json(row.bytes(2))};
}

void Store::note_use(int64_t number) {
  file_.use()->run("UPDATE answers SET used = ?1 WHERE number = ?2 AND used < ?1", now_(), number);
}

void Store::scan(const std::string& scope, int64_t after, size_t most,
                 const std::function<void(int64_t, std::string_view)>& take) {
  const DatabaseFile::Turn database = file_.use();
  Database::Rows rows = database->query(
      "SELECT number, embedding FROM embeddings WHERE scope = ? AND number > ? ORDER BY number "
      "LIMIT ?",
      scope, after, most);
  while (rows.next()) take(rows.integer(0), rows.bytes(1));
}

size_t Store::count(const std::string& scope) {
  return static_cast<size_t>(
      file_.use()->run("SELECT count(*) FROM answers WHERE scope = ?", scope));
}

size_t Store::remove(const std::string& tenant, const std::optional<std::string>& id) {
  const DatabaseFile::Turn database = file_.use();
  drop_expired(*database);
  database->run(id ? "DELETE FROM answers WHERE tenant = ?1 AND id = ?2"
                   : "DELETE FROM answers WHERE tenant = ?1 AND ?2 = ''",
                sha256_hex(tenant), id.value_or(""));
  const auto removed = static_cast<size_t>(database->run("SELECT changes()"));
  database->scrub();
  return removed;
}

void Store::forget(const std::string& id) {
  const DatabaseFile::Turn database = file_.use();
  if (database->run("DELETE FROM answers WHERE id = ? RETURNING 1", id) != 0) database->scrub();
}

size_t Store::count() {
  return static_cast<size_t>(file_.use()->run("SELECT count(*) FROM answers"));
}

void Store::clear() {
  const DatabaseFile::Turn database = file_.use();
  database->script("DELETE FROM answers");
  database->scrub();
}

}  // namespace reprise::semantic
