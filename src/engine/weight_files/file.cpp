#include "engine/weight_files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <system_error>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/file_times.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/tokens.h"

namespace reprise::weight_files {
namespace {

constexpr size_t kTrailerBytes = 256;

size_t chunk_bytes(const Content& content, size_t chunk) {
  return std::min(kChunkBytes, content.bytes - (chunk * kChunkBytes));
}

// The seed tells a chunk from those of other files, and from its neighbours.
uint64_t chunk_checksum(const Content& content, size_t chunk, Bytes bytes) {
  return quick_hash(bytes, quick_hash(content.identity) + chunk);
}

}  // namespace

struct File::Trailer {
  std::array<char, 208> label{};
  Sha256 identity{};
  uint64_t bytes = 0;
  uint32_t format = 1;
  std::array<char, 4> magic{'R', 'P', 'W', 'T'};
};

size_t Content::chunks() const {
  return ceil_div(bytes, kChunkBytes);
}

size_t Content::file_bytes() const {
  return bytes + (chunks() * sizeof(uint64_t)) + kTrailerBytes;
}

File::File(std::filesystem::path path, int descriptor)
    : path_(std::move(path)), file_(descriptor < 0 ? nullptr : fdopen(descriptor, "rb")) {}

std::optional<File> File::open(const std::filesystem::path& path) {
  const auto check = [&](const struct stat& status) {
    if (!S_ISREG(status.st_mode) || status.st_uid != geteuid())
      throw Error("{} is not a plain file of this user's; remove it", path.string());
  };
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0) check(status);
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 && errno == ENOENT) return std::nullopt;
  File file(path, descriptor);
  if (!file.file_) file.fail("read");
  return file;
}

File File::create(const std::filesystem::path& path, size_t bytes) {
  File file(path, ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR));
  if (!file.file_) file.fail("create");
  try {
    if (flock(file.descriptor(), LOCK_EX) != 0) file.fail("lock");
    const auto size = static_cast<off_t>(bytes);
#ifdef __linux__
    if (fallocate(file.descriptor(), 0, 0, size) != 0 && errno != EOPNOTSUPP) file.fail("write");
#endif
    if (ftruncate(file.descriptor(), size) != 0) file.fail("write");
  } catch (...) {
    file.remove();
    throw;
  }
  return file;
}

void File::write(const Content& content, const std::string& label, size_t threads) const try {
  std::vector<uint64_t> checksums(content.chunks());
  std::vector<std::vector<std::byte>> buffers(threads);
  parallel_for(content.chunks(), threads, [&](size_t chunk, size_t thread) {
    std::vector<std::byte>& buffer = buffers[thread];
    buffer.assign(chunk_bytes(content, chunk), std::byte());
    content.fill(chunk * kChunkBytes, buffer);
    checksums[chunk] = chunk_checksum(content, chunk, buffer);
    write_at(chunk * kChunkBytes, buffer);
  });
  content.confirm();
  write_at(content.bytes, std::as_bytes(std::span(checksums)));

  static_assert(sizeof(Trailer) == kTrailerBytes);
  Trailer trailer{.identity = content.identity, .bytes = content.bytes};
  label.copy(trailer.label.data(), whole_characters(label.substr(0, trailer.label.size() - 1)));
  write_at(content.file_bytes() - sizeof trailer, std::as_bytes(std::span(&trailer, 1)));
  // File times are coarse. With this one set back, even a write in the next moment changes it.
  const std::array<timespec, 2> times{{{.tv_nsec = UTIME_OMIT}, {.tv_sec = unix_seconds() - 60}}};
  if (futimens(descriptor(), times.data()) != 0 || fsync(descriptor()) != 0) fail("write");
  share();
} catch (...) {
  remove();
  throw;
}

void File::write_at(size_t offset, Bytes bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pwrite(descriptor(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0) fail("write");
    done += static_cast<size_t>(count);
  }
#ifdef __linux__
  // The disk then works while the next chunks are repacked.
  sync_file_range(descriptor(), static_cast<off_t>(offset), std::ssize(bytes),
                  SYNC_FILE_RANGE_WRITE);
#endif
}

bool File::try_share() const {
  return flock(descriptor(), LOCK_SH | LOCK_NB) == 0;
}

void File::share() const {
  if (flock(descriptor(), LOCK_SH) != 0) fail("lock");
}

bool File::try_own() const {
  return flock(descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

std::optional<File::Trailer> File::trailer() const {
  Trailer trailer;
  const size_t size = stamp().bytes;
  if (size < sizeof trailer ||
      pread(descriptor(), &trailer, sizeof trailer, static_cast<off_t>(size - sizeof trailer)) !=
          sizeof trailer ||
      trailer.magic != Trailer().magic) {
    return std::nullopt;
  }
  return trailer;
}

std::optional<std::string> File::label() const {
  const std::optional<Trailer> found = trailer();
  if (!found) return std::nullopt;
  const std::string text(found->label.begin(), std::ranges::find(found->label, '\0'));
  return is_utf8(text) ? text : "";
}

bool File::holds(const Content& content) const {
  const std::optional<Trailer> found = trailer();
  return found && found->format == Trailer().format && found->identity == content.identity &&
         found->bytes == content.bytes && stamp().bytes == content.file_bytes();
}

bool File::is_intact(const Content& content, Bytes mapped, size_t chunk) {
  uint64_t stored = 0;
  std::memcpy(&stored, &mapped[content.bytes + (chunk * sizeof stored)], sizeof stored);
  return stored == chunk_checksum(content, chunk,
                                  mapped.subspan(chunk * kChunkBytes, chunk_bytes(content, chunk)));
}

File::Stamp File::stamp() const {
  struct stat status{};
  if (fstat(descriptor(), &status) != 0) return {};
  return {static_cast<size_t>(status.st_size), since_epoch(FileTimes(status).modified)};
}

// The time of access would not do: listing the folder reads each file's trailer, which sets it.
std::chrono::nanoseconds File::last_used() const {
  struct stat status{};
  if (fstat(descriptor(), &status) != 0) fail("read");
  return since_epoch(FileTimes(status).changed);
}

void File::mark_used() const {
  const std::array<timespec, 2> times{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  futimens(descriptor(), times.data());
}

bool File::remove() const {
  struct stat ours{};
  struct stat named{};
  if (fstat(descriptor(), &ours) != 0 || lstat(path_.c_str(), &named) != 0) return errno == ENOENT;
  return ours.st_ino != named.st_ino || unlink(path_.c_str()) == 0;
}

void File::fail(const char* action) const {
  throw Error("cannot {} {}: {}", action, path_.string(), std::generic_category().message(errno));
}

}  // namespace reprise::weight_files
