#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "base/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace reprise {

/// The file's contents are at fault, and not the disk or another user of it.
class DatabaseDamaged : public Error {
 public:
  using Error::Error;
};

/// A connection to an SQLite file, for one thread at a time. Every failure throws an Error that
/// names the file. Closing it rolls an open transaction back.
class Database {
  using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

 public:
  /// The rows of a query. They must go before the same query is made again.
  class Rows {
   public:
    /// Moves to the next row, if there is one.
    bool next();
    int64_t integer(int column) const;
    size_t count(int column) const { return static_cast<size_t>(integer(column)); }
    double real(int column) const;
    std::optional<double> real_or_null(int column) const;
    /// Text or a blob, until the next row.
    std::string_view bytes(int column) const;
    std::string text(int column) const { return std::string(bytes(column)); }

    /// What `read` makes of the next row, if there is one.
    template <class Read>
    auto first(Read read) {
      return next() ? std::optional(read(*this)) : std::nullopt;
    }
    /// What `read` makes of each row that is left.
    template <class Read>
    auto all(Read read) {
      std::vector<decltype(read(*this))> values;
      while (next()) values.push_back(read(*this));
      return values;
    }

   private:
    friend class Database;

    Rows(const Database& database, sqlite3_stmt* statement);

    void bind(int index, int64_t value);
    void bind(int index, double value);
    void bind(int index, std::nullopt_t null);
    void bind(int index, const std::string& text);
    void bind(int index, std::span<const std::byte> blob);
    template <class T>
      requires std::is_integral_v<T> || std::is_enum_v<T>
    void bind(int index, T value) {
      bind(index, static_cast<int64_t>(value));
    }
    template <class T>
    void bind(int index, const std::optional<T>& value) {
      value ? bind(index, *value) : bind(index, std::nullopt);
    }

    const Database* database_;
    Statement statement_;
  };

  /// The file must exist, or the path be empty for a database in memory. Waits up to `patience_ms`
  /// for another connection's lock.
  Database(std::filesystem::path path, int patience_ms);

  /// Runs statements that have no parameters.
  void script(const char* sql);

  /// Ends the open transaction, if there is one.
  void roll_back() noexcept;

  /// Whether the file has been removed or replaced since it was opened.
  bool has_moved() const;
  /// Leaves the write-ahead log's files in place on closing. A reader needs them, and could not
  /// make them in a folder that is read-only or full.
  void keep_log_files();
  /// Empties the write-ahead log, so that no file has what was deleted.
  void scrub() { script("PRAGMA wal_checkpoint(TRUNCATE)"); }

  /// `sql` is a literal, which is compiled once.
  template <class... Values>
  Rows query(const char* sql, const Values&... values) {
    Rows rows(*this, prepare(sql));
    [[maybe_unused]] int index = 0;  // NOLINT(misc-const-correctness): not with values.
    (rows.bind(++index, values), ...);
    return rows;
  }

  /// Runs a statement to its end, and returns the first value that it gave, or 0.
  template <class... Values>
  int64_t run(const char* sql, const Values&... values) {
    Rows rows = query(sql, values...);
    if (!rows.next()) return 0;
    const int64_t first = rows.integer(0);
    while (rows.next()) {
    }
    return first;
  }

 private:
  sqlite3_stmt* prepare(const char* sql);
  void check(int status) const;

  std::filesystem::path path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::unordered_map<const char*, Statement> statements_;
};

/// Reads a row's first column as a number or an enumeration, for `Rows::first` and `Rows::all`.
template <class T>
T first_column(const Database::Rows& row) {
  return static_cast<T>(row.integer(0));
}

/// Holds the write lock, and rolls back unless it is committed.
class Transaction {
 public:
  explicit Transaction(Database& database) : database_(database) {
    database_.script("BEGIN IMMEDIATE");
  }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() { database_.roll_back(); }

  void commit() { database_.script("COMMIT"); }

 private:
  Database& database_;
};

}  // namespace reprise
