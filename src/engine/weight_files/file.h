#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/digest.h"
#include "base/files.h"

namespace reprise::weight_files {

/// Weights are repacked, written and checked in chunks of this size. Whole, aligned writes let the
/// system keep a file in huge pages.
constexpr size_t kChunkBytes = size_t{8} << 20U;

/// A model's weights as one back end lays them out.
struct Content {
  /// Covers all that decides the bytes.
  Sha256 identity{};
  size_t bytes = 0;
  /// From here on lie tables, of which a step reads only a few rows.
  size_t tables_offset = 0;
  /// Writes the bytes from `offset` on into zeroed memory. Several threads call it at once.
  std::function<void(size_t offset, std::span<std::byte> bytes)> fill;
  /// Throws Error unless all that `fill` has read was the model that `identity` names.
  std::function<void()> confirm;

  size_t chunks() const;
  size_t file_bytes() const;
};

/// An open weight file, as docs/formats.md specifies it. Its writer holds an exclusive lock on it,
/// and each server that maps it a shared one. Failures throw an Error that names the file.
class File {
 public:
  /// Any write to the file, or truncation, changes this.
  struct Stamp {
    size_t bytes = 0;
    std::chrono::nanoseconds modified{};

    bool operator==(const Stamp&) const = default;
  };

  /// Nothing if there is none. Throws for a link, and for all else but a plain file of this user's.
  static std::optional<File> open(const std::filesystem::path& path);
  /// Makes and locks a new file, and takes its room on the disk. A failure leaves nothing behind,
  /// here and in `write`.
  static File create(const std::filesystem::path& path, size_t bytes);

  /// Fills and syncs a new file, whose lock then becomes a shared one.
  void write(const Content& content, const std::string& label, size_t threads) const;

  /// Takes the shared lock, unless the file is being written.
  bool try_share() const;
  /// Waits for the shared lock.
  void share() const;
  /// Takes the exclusive lock, unless the file is in use.
  bool try_own() const;

  /// What its writer called it. Nothing if that has not finished.
  std::optional<std::string> label() const;
  /// Whether its size and trailer are those of `content`.
  bool holds(const Content& content) const;
  /// Whether a chunk of `mapped`, which is a whole file that holds `content`, has its checksum.
  static bool is_intact(const Content& content, Bytes mapped, size_t chunk);

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return fileno(file_.get()); }
  Stamp stamp() const;
  std::chrono::nanoseconds last_used() const;
  /// Does nothing in a read-only folder.
  void mark_used() const;
  /// Unlinks it, unless its path names another file by now. False if the folder does not allow it.
  bool remove() const;

 private:
  struct Trailer;

  File(std::filesystem::path path, int descriptor);
  std::optional<Trailer> trailer() const;
  void write_at(size_t offset, Bytes bytes) const;
  [[noreturn]] void fail(const char* action) const;

  std::filesystem::path path_;
  FileHandle file_;
};

}  // namespace reprise::weight_files
