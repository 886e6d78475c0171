#pragma once

#include <atomic>
#include <filesystem>
#include <type_traits>

#include "base/database_file.h"
#include "store/tables.h"

namespace reprise::store {

/// The store's files in one cache folder. Opening them migrates earlier formats, and damage is
/// mended as far as it can be. Any thread and any number of processes may use one folder. Failures
/// throw Error.
class LocalStore {
 public:
  /// With an empty path the store lives in memory.
  explicit LocalStore(const std::filesystem::path& cache_folder);

  /// Returns what `work` does with the tables, or where nothing was ever stored, an empty value.
  /// There is no transaction around its statements.
  template <class Work>
  auto read(Work work) {
    using Result = std::invoke_result_t<Work, Tables&>;
    return exists() ? with_tables(work) : Result();
  }

  /// Runs `work` in one transaction, and creates the files if need be.
  template <class Work>
  void write(Work work) {
    with_tables([&](Tables& tables) {
      Transaction transaction(tables.database());
      work(tables);
      transaction.commit();
    });
  }

  /// Leaves no trace in any file of what has been deleted.
  void scrub() { file_.use()->scrub(); }

  bool exists() const;
  /// Changes whenever the files are opened anew, which may be with other rows.
  size_t openings() const { return openings_; }

 private:
  template <class Work>
  auto with_tables(Work work) {
    for (bool may_recover = true;; may_recover = false) {
      try {
        const DatabaseFile::Turn database = file_.use();
        Tables tables(*database, copies_);  // NOLINT(misc-const-correctness): some work writes.
        return work(tables);
      } catch (const DatabaseDamaged& damage) {
        if (!may_recover || !recover(damage)) throw;
      }
    }
  }

  void on_open(Database& database);
  bool recover(const DatabaseDamaged& damage);

  std::filesystem::path cache_folder_;
  Copies copies_;
  std::atomic<size_t> openings_ = 0;
  DatabaseFile file_;
};

}  // namespace reprise::store
