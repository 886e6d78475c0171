#include "store/local_store.h"

#include <spdlog/spdlog.h>

#include <map>

#include "store/migration.h"

namespace reprise::store {
namespace {

namespace fs = std::filesystem;

fs::path store_file(const fs::path& cache_folder, const char* name) {
  return cache_folder.empty() ? fs::path() : cache_folder / "store" / name;
}

// Whether the statement could read all that it needed.
template <class... Values>
bool succeeds(Database& database, const char* sql, const Values&... values) try {
  database.run(sql, values...);
  return true;
} catch (const DatabaseDamaged&) {
  return false;
}

// Items are copied one by one, so that a bad page loses only those on it.
void salvage(Database& database, const fs::path& damaged) {
  constexpr int64_t kMostFailuresInARow = 10'000;
  // With this pragma, SQLite reads a file that is shorter than its header says.
  database.script("PRAGMA writable_schema = ON");
  if (succeeds(database, "ATTACH ? AS old", fs::absolute(damaged).string())) {
    succeeds(database, "INSERT OR IGNORE INTO tombstones SELECT * FROM old.tombstones");
    succeeds(database, "INSERT OR IGNORE INTO holds SELECT * FROM old.holds");
    succeeds(database, "INSERT OR IGNORE INTO users SELECT * FROM old.users");
    for (int64_t row = 0, failures = 0; failures < kMostFailuresInARow;) {
      try {
        row = database.run("SELECT min(rowid) FROM old.items WHERE rowid > ?", row);
        if (row == 0) break;
        database.run("INSERT OR IGNORE INTO items SELECT * FROM old.items WHERE rowid = ?", row);
        failures = 0;
      } catch (const DatabaseDamaged&) {
        ++row;
        ++failures;
      }
    }
    database.script("DETACH old");
  }
  database.script("PRAGMA writable_schema = OFF");
}

}  // namespace

LocalStore::LocalStore(const fs::path& cache_folder)
    : cache_folder_(cache_folder),
      copies_(store_file(cache_folder, "copies-1")),
      file_(store_file(cache_folder, "store.db"), {kStoreSchema},
            [this](Database& database) { on_open(database); }) {}

bool LocalStore::exists() const {
  std::error_code unreadable;
  return cache_folder_.empty() || fs::exists(file_.path().parent_path(), unreadable) ||
         has_earlier_formats(cache_folder_);
}

void LocalStore::on_open(Database& database) {
  ++openings_;
  if (cache_folder_.empty()) return;
  if (const fs::path damaged = store_file(cache_folder_, "damaged.db"); fs::exists(damaged)) {
    salvage(database, damaged);
    remove_database(damaged);
  }
  Tables tables(database, copies_);
  migrate(cache_folder_, tables);
  std::map<std::string, Key> copied;
  for (Key& key : copies_.keys()) copied.emplace(key.name(), std::move(key));
  for (size_t kind = 0; kind < kPolicies.size(); ++kind) {
    if (!kPolicies[kind].has_copy) continue;
    for (Key& key : tables.keys(static_cast<Kind>(kind), 0))
      copied.emplace(key.name(), std::move(key));
  }
  for (const auto& [name, key] : copied) tables.mend(key);
}

// Returns whether there is now a new database, with what could be read of the damaged one.
bool LocalStore::recover(const DatabaseDamaged& damage) {
  if (!file_.discard_if_damaged(store_file(cache_folder_, "damaged.db"))) return false;
  spdlog::warn("store: {}, so it is mended from what can still be read", damage.what());
  return true;
}

}  // namespace reprise::store
