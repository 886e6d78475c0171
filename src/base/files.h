// Files as the operating system has them. Every failure throws an Error that names the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace reprise {

struct Unmap {
  size_t size = 0;
  void operator()(std::byte* address) const;
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

/// Zeroed, page-aligned memory that costs nothing until it is touched.
Mapping reserve_memory(size_t size);

/// A whole file, mapped read-only for a moment. One that is read for long is a `StableFile`.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::span<const std::byte> bytes() const { return {data_.get(), data_.get_deleter().size}; }
  std::string_view text() const {
    return {reinterpret_cast<const char*>(data_.get()), bytes().size()};
  }

 private:
  Mapping data_;
};

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

/// A file that is written under a temporary name, and takes its own only once it is whole.
class PendingFile {
 public:
  /// Opens `temporary` to append, so what an earlier run left there is kept.
  explicit PendingFile(std::filesystem::path temporary);

  size_t size() const { return size_; }
  const std::filesystem::path& path() const { return path_; }
  void append(std::string_view bytes);
  void clear();
  void flush();
  void commit(const std::filesystem::path& destination);

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  FileHandle file_;
  size_t size_ = 0;
};

/// A new folder, removed with all it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Holds an advisory lock that other processes respect. Waits for it if need be.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);

 private:
  FileHandle file_;
};

/// Makes a folder that only this user can enter, or makes an existing one so. Its parents are
/// ordinary ones. Throws Error if it is another user's.
void make_private_folder(const std::filesystem::path& path);

/// Makes a private folder and holds an advisory lock on it, which works where it is read-only too.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& path);

  /// Makes the folder's renamings and removals outlast a power cut.
  void sync() const;

 private:
  std::filesystem::path path_;
  FileHandle folder_;
};

/// A file that is read or written in order, with no buffer.
class RawFile {
 public:
  enum class Mode : uint8_t {
    kRead,
    /// Makes or empties it. Only this user can read it.
    kWrite,
    /// The same, but it keeps what is there.
    kAppend,
  };
  static constexpr size_t kBlockBytes = 4096;

  RawFile(std::filesystem::path path, Mode mode);
  RawFile(const RawFile&) = delete;
  RawFile& operator=(const RawFile&) = delete;
  ~RawFile();

  /// Asks to go past the system's file cache. Buffers must then be whole, aligned blocks.
  void go_direct() const;

  /// False if the file ends first.
  bool read(std::span<std::byte> bytes) const;
  void write(std::span<const std::byte> bytes) const;
  void sync() const;

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  Mode mode_;
  int descriptor_;
};

}  // namespace reprise
