#include "base/stable_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/error.h"
#include "base/file_times.h"

namespace reprise {
namespace {

// FAT's, the coarsest in use.
constexpr std::chrono::nanoseconds kFileTimeStep = std::chrono::seconds(2);
// Hashing a larger file at each check takes longer than waiting for that step to pass.
constexpr size_t kMostToHashAgain = size_t{2} << 30U;

[[noreturn]] void throw_unreadable(const std::filesystem::path& path) {
  throw Error("cannot read {}: {}", path.string(), std::generic_category().message(errno));
}

// `cp -p` and rsync set the time of modification back, which they cannot do to the time of change.
std::string stamp_of(const struct stat& status) {
  const auto [modified, changed] = FileTimes(status);
  return fmt::format("{} {} {}.{} {}.{}", status.st_ino, status.st_size, modified.tv_sec,
                     modified.tv_nsec, changed.tv_sec, changed.tv_nsec);
}

}  // namespace

StableFile::StableFile(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rbe")) {
  struct stat status{};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) throw_unreadable(path_);
  size_ = static_cast<size_t>(status.st_size);
  stamp_ = stamp_of(status);
  const auto age =
      std::chrono::system_clock::now().time_since_epoch() - since_epoch(FileTimes(status).changed);
  stamp_is_reliable_ = age > kFileTimeStep || size_ > kMostToHashAgain;
  // A time in the future comes from another machine's clock, which also moves on meanwhile.
  if (size_ > kMostToHashAgain)
    settled_ = Clock::now() + std::min(kFileTimeStep - age, kFileTimeStep);
}

void StableFile::read(size_t offset, std::span<std::byte> bytes) const {
  constexpr size_t kMostAtOnce = size_t{1} << 30U;  // macOS refuses 2 GiB.
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pread(fileno(file_.get()), &bytes[done], std::min(bytes.size() - done, kMostAtOnce),
              static_cast<off_t>(offset + done));
    if (count < 0) throw_unreadable(path_);
    if (count == 0) throw_changed();
    done += static_cast<size_t>(count);
  }
}

std::string StableFile::read_start(size_t count) const {
  std::string start(std::min(count, size_), '\0');
  read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

void StableFile::drop_from_memory([[maybe_unused]] size_t offset,
                                  [[maybe_unused]] size_t size) const {
#ifdef POSIX_FADV_DONTNEED
  posix_fadvise(fileno(file_.get()), static_cast<off_t>(offset), static_cast<off_t>(size),
                POSIX_FADV_DONTNEED);
#endif
}

void StableFile::check_unchanged() const {
  std::this_thread::sleep_until(settled_);
  if (!stamp_is_reliable_) {
    const std::string current = hash();
    if (digest_.empty()) digest_ = current;
    if (digest_ != current) throw_changed();
  }
  check_stamp();
}

const std::string& StableFile::digest(const std::filesystem::path& cache_folder) const {
  if (!stamp_is_reliable_ && digest_.empty()) check_unchanged();
  if (!digest_.empty()) return digest_;

  const std::string key = fmt::format("{} {}", std::filesystem::absolute(path_).string(), stamp_);
  const std::filesystem::path note = cache_folder / "digests" / sha256_hex(key).substr(0, 32);
  std::string digest;
  std::string check;
  std::ifstream(note) >> digest >> check;
  if (check != sha256_hex(key + digest)) {
    std::this_thread::sleep_until(settled_);
    digest = hash();
    check_stamp();
    // Where the note cannot be written, the file is just read at every start.
    std::error_code ignored;
    std::filesystem::create_directories(note.parent_path(), ignored);
    std::ofstream(note) << digest << ' ' << sha256_hex(key + digest) << '\n';
  }
  return digest_ = std::move(digest);
}

std::string StableFile::hash() const {
  Checksum checksum;
  std::vector<std::byte> buffer(size_t{256} << 10U);
  for (size_t offset = 0; offset < size_; offset += buffer.size()) {
    buffer.resize(std::min(buffer.size(), size_ - offset));
    read(offset, buffer);
    checksum.add(buffer);
  }
  return checksum.hex_128();
}

// The path is opened anew: libllama reads the file by its path, and NFS looks for changes on open.
void StableFile::check_stamp() const {
  if (StableFile(path_).stamp_ != stamp_) throw_changed();
}

void StableFile::throw_changed() const {
  throw Error("{} changed while it was being loaded; start again once it is written",
              path_.string());
}

}  // namespace reprise
