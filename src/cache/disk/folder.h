#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

#include "base/files.h"
#include "cache/loan.h"
#include "cache/names.h"

namespace reprise::disk {

/// The files of the disk tier, as docs/formats.md specifies them. Only the holder of the lock
/// changes any, and readers need none. Failures throw Error.
class Folder {
 public:
  explicit Folder(const std::filesystem::path& cache_folder);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path index_path() const { return path_ / "index.db"; }

  /// Makes the folder if need be, and waits for other processes.
  [[nodiscard]] FolderLock lock() const { return FolderLock(path_); }
  bool has_entries() const;
  /// Removes all entries and the index.
  void wipe() const;

  /// What an entry of `payload` bytes can take of the disk.
  static size_t footprint(size_t payload);

  /// False if the loan was recalled first. Then, or on a failure, a broken entry is left.
  bool write(int64_t id, const Name& name, Loan& source) const;
  /// Whether the entry is there, has this name and size, and is whole. `target` may be null. It may
  /// be written to even if the answer is no.
  bool read(int64_t id, const Name& name, size_t payload, Loan* target) const;
  void remove(int64_t id) const;

 private:
  std::filesystem::path entry_path(int64_t id) const;

  std::filesystem::path path_;
};

}  // namespace reprise::disk
