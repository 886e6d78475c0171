#include "base/sqlite.h"

#include <sqlite3.h>

#include <utility>

namespace reprise {

Database::Rows::Rows(const Database& database, sqlite3_stmt* statement)
    : database_(&database), statement_(statement, sqlite3_reset) {}

bool Database::Rows::next() {
  const int status = sqlite3_step(statement_.get());
  if (status != SQLITE_ROW && status != SQLITE_DONE) database_->check(status);
  return status == SQLITE_ROW;
}

int64_t Database::Rows::integer(int column) const {
  return sqlite3_column_int64(statement_.get(), column);
}

double Database::Rows::real(int column) const {
  return sqlite3_column_double(statement_.get(), column);
}

std::optional<double> Database::Rows::real_or_null(int column) const {
  if (sqlite3_column_type(statement_.get(), column) == SQLITE_NULL) return std::nullopt;
  return real(column);
}

std::string_view Database::Rows::bytes(int column) const {
  const void* data = sqlite3_column_blob(statement_.get(), column);
  return {static_cast<const char*>(data),
          static_cast<size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

void Database::Rows::bind(int index, int64_t value) {
  database_->check(sqlite3_bind_int64(statement_.get(), index, value));
}

void Database::Rows::bind(int index, std::nullopt_t /*null*/) {
  database_->check(sqlite3_bind_null(statement_.get(), index));
}

void Database::Rows::bind(int index, double value) {
  database_->check(sqlite3_bind_double(statement_.get(), index, value));
}

void Database::Rows::bind(int index, const std::string& text) {
  database_->check(sqlite3_bind_text64(statement_.get(), index, text.data(), text.size(),
                                       SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Database::Rows::bind(int index, std::span<const std::byte> blob) {
  // A null pointer would be bound as NULL.
  const void* data = blob.empty() ? static_cast<const void*>("") : blob.data();
  database_->check(
      sqlite3_bind_blob64(statement_.get(), index, data, blob.size(), SQLITE_TRANSIENT));
}

Database::Database(std::filesystem::path path, int patience_ms)
    : path_(std::move(path)), connection_(nullptr, sqlite3_close_v2) {
  sqlite3* connection = nullptr;
  // As an absolute path, it cannot be taken for a URI.
  const int status =
      sqlite3_open_v2(path_.empty() ? ":memory:" : std::filesystem::absolute(path_).c_str(),
                      &connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  connection_.reset(connection);
  check(status);
  sqlite3_busy_timeout(connection, patience_ms);
}

void Database::script(const char* sql) {
  check(sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr));
}

void Database::roll_back() noexcept {
  if (sqlite3_get_autocommit(connection_.get()) == 0)
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

bool Database::has_moved() const {
  int moved = 0;
  sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &moved);
  return moved != 0;
}

void Database::keep_log_files() {
  int keep = 1;
  sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_PERSIST_WAL, &keep);
  // With any limit, closing empties the log. This one is above its usual size.
  script("PRAGMA journal_size_limit = 8388608");
}

sqlite3_stmt* Database::prepare(const char* sql) {
  Statement& statement = statements_.try_emplace(sql, nullptr, sqlite3_finalize).first->second;
  if (!statement) {
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v2(connection_.get(), sql, -1, &prepared, nullptr));
    statement.reset(prepared);
  }
  return statement.get();
}

void Database::check(int status) const {
  if (status == SQLITE_OK) return;
  const char* reason = sqlite3_errmsg(connection_.get());
  // Our statements are right, so one that does not fit the schema or its constraints shows damage.
  for (const int damage : {SQLITE_CORRUPT, SQLITE_NOTADB, SQLITE_ERROR, SQLITE_CONSTRAINT,
                           SQLITE_MISMATCH, SQLITE_TOOBIG}) {
    if (status == damage) throw DatabaseDamaged("{} is damaged: {}", path_.string(), reason);
  }
  throw Error("cannot use {}: {}", path_.string(), reason);
}

}  // namespace reprise
