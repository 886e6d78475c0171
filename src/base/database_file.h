#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "base/sqlite.h"

namespace reprise {

/// An SQLite file of users' data, in a private folder. It is opened on first use, and again
/// whenever it has been removed or replaced. A commit outlasts a crash without waiting for the
/// disk. Any thread and any number of processes may use one file.
class DatabaseFile {
 public:
  /// One thread's turn at the connection.
  struct Turn {
    Database& operator*() const { return database; }
    Database* operator->() const { return &database; }

    std::unique_lock<std::mutex> lock;
    Database& database;
  };

  /// With an empty path it lives in memory. Each of `formats` is the script that makes that format
  /// from the one before. `on_open` runs after those that the file lacks, under the folder's lock.
  DatabaseFile(std::filesystem::path path, std::vector<const char*> formats,
               std::function<void(Database&)> on_open = nullptr);

  const std::filesystem::path& path() const { return path_; }

  /// Makes the file if need be. Throws Error, also if it is of a later format.
  Turn use();

  /// Closes the file, and if it fails SQLite's check, renames it to `destination` or with none
  /// removes it. Returns whether it failed. The next use then starts from nothing.
  bool discard_if_damaged(const std::filesystem::path& destination = {});

 private:
  Database open() const;

  std::filesystem::path path_;
  std::vector<const char*> formats_;
  std::function<void(Database&)> on_open_;
  std::mutex mutex_;
  std::optional<Database> database_;
};

/// Removes an SQLite file with its write-ahead log.
void remove_database(const std::filesystem::path& path);

}  // namespace reprise
