#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/size.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

std::string last_error() {
  return std::generic_category().message(errno);
}

void create_parents(const fs::path& path) {
  std::error_code error;
  fs::create_directories(fs::absolute(path).parent_path(), error);
  if (error) throw Error("cannot create {}: {}", path.parent_path().string(), error.message());
}

void take_lock(std::FILE* file, const fs::path& path) {
  if (flock(fileno(file), LOCK_EX) != 0)
    throw Error("cannot lock {}: {}", path.string(), last_error());
}

FileHandle open_to_append(const fs::path& path) {
  create_parents(path);
  FileHandle file(std::fopen(path.c_str(), "ab"));
  if (!file) throw Error("cannot write {}: {}", path.string(), last_error());
  return file;
}

}  // namespace

void Unmap::operator()(std::byte* address) const {
  munmap(address, size);
}

Mapping reserve_memory(size_t size) {
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    throw Error("cannot reserve {} of memory: {}", format_size(size), last_error());
  }
#ifdef MADV_HUGEPAGE
  madvise(address, size, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(address), Unmap{size}};
}

MappedFile::MappedFile(const fs::path& path) : data_(nullptr, Unmap{}) {
  const FileHandle file(std::fopen(path.c_str(), "rb"));
  if (!file) throw Error("cannot read {}: {}", path.string(), last_error());
  const size_t size = fs::file_size(path);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED) throw Error("cannot map {}: {}", path.string(), last_error());
  data_ = {static_cast<std::byte*>(address), Unmap{size}};
}

PendingFile::PendingFile(fs::path temporary)
    : path_(std::move(temporary)), file_(open_to_append(path_)), size_(fs::file_size(path_)) {}

void PendingFile::append(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail();
  size_ += bytes.size();
}

void PendingFile::clear() {
  flush();
  if (ftruncate(fileno(file_.get()), 0) != 0) fail();
  size_ = 0;
}

void PendingFile::flush() {
  if (std::fflush(file_.get()) != 0) fail();
}

void PendingFile::commit(const fs::path& destination) {
  flush();
  if (fsync(fileno(file_.get())) != 0) fail();
  fs::rename(path_, destination);
}

void PendingFile::fail() const {
  throw Error("cannot write {}: {}", path_.string(), last_error());
}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  fs::create_directories(parent);
  std::string name = parent / "reprise-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw Error("cannot create {}: {}", name, last_error());
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

FileLock::FileLock(const fs::path& path) : file_(open_to_append(path)) {
  take_lock(file_.get(), path);
}

void make_private_folder(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    create_parents(path);
    if ((mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) || stat(path.c_str(), &status) != 0)
      throw Error("cannot create {}: {}", path.string(), last_error());
  }
  if (status.st_uid != geteuid()) throw Error("{} belongs to another user", path.string());
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0 &&
      chmod(path.c_str(), status.st_mode & S_IRWXU) != 0) {
    throw Error("cannot make {} private: {}", path.string(), last_error());
  }
}

FolderLock::FolderLock(const fs::path& path) : path_(path) {
  make_private_folder(path);
  // With the slash, only a folder opens.
  folder_.reset(std::fopen((path / "").c_str(), "re"));
  if (!folder_) throw Error("cannot open {}: {}", path.string(), last_error());
  take_lock(folder_.get(), path);
}

void FolderLock::sync() const {
  if (fsync(fileno(folder_.get())) != 0)
    throw Error("cannot write {}: {}", path_.string(), last_error());
}

RawFile::RawFile(fs::path path, Mode mode)
    : path_(std::move(path)),
      mode_(mode),
      descriptor_(open(
          path_.c_str(),
          O_CLOEXEC | (mode == Mode::kRead
                           ? O_RDONLY
                           : O_WRONLY | O_CREAT | (mode == Mode::kAppend ? O_APPEND : O_TRUNC)),
          S_IRUSR | S_IWUSR)) {
  if (descriptor_ < 0) fail();
}

RawFile::~RawFile() {
  close(descriptor_);
}

void RawFile::go_direct() const {
#ifdef __APPLE__
  fcntl(descriptor_, F_NOCACHE, 1);
#else
  fcntl(descriptor_, F_SETFL, O_DIRECT);
#endif
}

bool RawFile::read(std::span<std::byte> bytes) const {
  const ssize_t size = ::read(descriptor_, bytes.data(), bytes.size());
  if (size < 0) fail();
  return static_cast<size_t>(size) == bytes.size();
}

void RawFile::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) fail();
    bytes = bytes.subspan(static_cast<size_t>(written));
  }
}

void RawFile::sync() const {
  if (fsync(descriptor_) != 0) fail();
}

void RawFile::fail() const {
  throw Error("cannot {} {}: {}", mode_ == Mode::kRead ? "read" : "write", path_.string(),
              last_error());
}

}  // namespace reprise
