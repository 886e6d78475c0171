#include "base/database_file.h"

#include <array>
#include <span>
#include <utility>

#include "base/files.h"

namespace reprise {
namespace {

constexpr int kDatabasePatienceMs = 10'000;
constexpr std::array kDatabaseSuffixes{"", "-wal", "-shm"};

bool passes_check(const std::filesystem::path& path) try {
  Database database(path, kDatabasePatienceMs);
  Database::Rows verdict = database.query("PRAGMA quick_check(1)");
  return verdict.next() && verdict.bytes(0) == "ok";
} catch (const DatabaseDamaged&) {
  return false;
}

}  // namespace

DatabaseFile::DatabaseFile(std::filesystem::path path, std::vector<const char*> formats,
                           std::function<void(Database&)> on_open)
    : path_(std::move(path)), formats_(std::move(formats)), on_open_(std::move(on_open)) {}

DatabaseFile::Turn DatabaseFile::use() {
  std::unique_lock lock(mutex_);
  if (database_ && database_->has_moved()) database_.reset();
  if (!database_) database_ = open();
  return {std::move(lock), *database_};
}

Database DatabaseFile::open() const {
  std::optional<FolderLock> lock;
  if (!path_.empty()) {
    lock.emplace(path_.parent_path());
    // SQLite would let others read it.
    if (!std::filesystem::exists(path_)) RawFile(path_, RawFile::Mode::kWrite).write({});
  }
  Database database(path_, kDatabasePatienceMs);
  database.keep_log_files();
  auto format = static_cast<size_t>(database.run("PRAGMA user_version"));
  if (format > formats_.size())
    throw Error("{} is of format {}, from a later release of reprise", path_.string(), format);
  if (format == 0) database.script("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL");
  for (const char* script : std::span(formats_).subspan(format))
    database.script(
        fmt::format("BEGIN; {} PRAGMA user_version = {}; COMMIT", script, ++format).c_str());
  database.script("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON");
  if (on_open_) on_open_(database);
  return database;
}

bool DatabaseFile::discard_if_damaged(const std::filesystem::path& destination) {
  const std::scoped_lock lock(mutex_);
  if (path_.empty()) return false;
  database_.reset();
  const FolderLock folder(path_.parent_path());
  if (!std::filesystem::exists(path_) || passes_check(path_)) return false;
  for (const char* suffix : kDatabaseSuffixes) {
    if (!destination.empty() && std::filesystem::exists(path_.string() + suffix))
      std::filesystem::rename(path_.string() + suffix, destination.string() + suffix);
  }
  remove_database(path_);
  return true;
}

void remove_database(const std::filesystem::path& path) {
  for (const char* suffix : kDatabaseSuffixes) std::filesystem::remove(path.string() + suffix);
}

}  // namespace reprise
