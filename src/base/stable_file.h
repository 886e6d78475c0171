#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "base/clock.h"
#include "base/files.h"

namespace reprise {

/// A large file that must not change while it is loaded, such as a model's weights.
///
/// It is read and never mapped: a mapping shows whatever is later written over the file, and raises
/// SIGBUS once the file is truncated. Every failure throws an Error that names the file. Only
/// `read` and `drop_from_memory` may be called from several threads at once.
class StableFile {
 public:
  explicit StableFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  size_t size() const { return size_; }

  /// Fills `bytes`. The range must lie within `size()`.
  void read(size_t offset, std::span<std::byte> bytes) const;
  /// The first `count` bytes, or all if the file has fewer.
  std::string read_start(size_t count) const;
  /// Says that a range will not be read again, so the system's file cache may forget it first.
  void drop_from_memory(size_t offset, size_t size) const;

  /// Throws if the file, or what its path names, has changed since it was opened. All that is read
  /// between two calls is the content that `digest` names.
  void check_unchanged() const;

  /// A hash of the content. Reading a large file takes seconds, so the result is noted in
  /// `cache_folder`, and used again until the file changes.
  const std::string& digest(const std::filesystem::path& cache_folder) const;

 private:
  std::string hash() const;
  void check_stamp() const;
  [[noreturn]] void throw_changed() const;

  std::filesystem::path path_;
  FileHandle file_;
  size_t size_ = 0;
  std::string stamp_;
  // File times are coarse, so a write to a file that has just changed may leave its stamp as it is.
  // A small file is then hashed at each check. For a large one, checks wait until `settled_`.
  bool stamp_is_reliable_ = false;
  Clock::time_point settled_;
  mutable std::string digest_;
};

}  // namespace reprise
