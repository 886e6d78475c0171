#include "cache/disk/folder.h"

#include <algorithm>
#include <cstring>
#include <system_error>

#include "base/error.h"

namespace reprise::disk {
namespace {

namespace fs = std::filesystem;

// So few that their folder takes one block.
constexpr int64_t kEntriesInAFolder = 128;
constexpr size_t kChunkBytes = size_t{2} << 20U;
// Through the system's file cache, a large entry would cost several times the processor time, and
// push the model's weights out of memory. A small one would only wait for the device.
constexpr size_t kLeastDirectBytes = size_t{256} << 10U;

size_t file_size(size_t payload) {
  return ceil_div(sizeof(EntryHeader) + payload + sizeof(uint64_t), RawFile::kBlockBytes) *
         RawFile::kBlockBytes;
}

// A stretch of an entry's file, in this thread's buffer.
struct Chunk {
  Chunk(size_t offset, size_t payload_bytes) {
    thread_local const Mapping buffer = reserve_memory(kChunkBytes);
    const size_t size = file_size(payload_bytes);
    bytes = {buffer.get(), std::min(kChunkBytes, size - offset)};
    header = bytes.first(offset == 0 ? sizeof(EntryHeader) : 0);
    checksum = bytes.last(offset + bytes.size() == size ? sizeof(uint64_t) : 0);
    checked = bytes.first(bytes.size() - checksum.size());
    payload_offset = std::min(offset + header.size() - sizeof(EntryHeader), payload_bytes);
    const std::span<std::byte> rest = checked.subspan(header.size());
    payload = rest.first(std::min(rest.size(), payload_bytes - payload_offset));
    padding = rest.subspan(payload.size());
  }

  std::span<std::byte> bytes;
  std::span<std::byte> header;
  std::span<std::byte> payload;
  std::span<std::byte> padding;
  std::span<std::byte> checksum;
  std::span<std::byte> checked;  // All before the checksum.
  size_t payload_offset;
};

}  // namespace

Folder::Folder(const fs::path& cache_folder)
    : path_(cache_folder / fmt::format("pages-{}", EntryHeader().format)) {}

bool Folder::has_entries() const {
  std::error_code unreadable;
  return fs::exists(path_ / "entries", unreadable);
}

void Folder::wipe() const {
  // The index goes first, since entries without one are known to be waste.
  for (const char* name : {"index.db", "index.db-journal", "entries"}) {
    std::error_code error;
    fs::remove_all(path_ / name, error);
    if (error) throw Error("cannot remove {}: {}", (path_ / name).string(), error.message());
  }
}

size_t Folder::footprint(size_t payload) {
  // One block more, for the folder that it may be left alone in.
  return file_size(payload) + RawFile::kBlockBytes;
}

bool Folder::write(int64_t id, const Name& name, Loan& source) const {
  const fs::path path = entry_path(id);
  make_private_folder(path.parent_path().parent_path());
  make_private_folder(path.parent_path());
  const RawFile file(path, RawFile::Mode::kWrite);
  if (source.bytes() >= kLeastDirectBytes) file.go_direct();
  const EntryHeader header{.payload = source.bytes(), .name = name};
  Checksum checksum;
  for (size_t offset = 0; offset < file_size(source.bytes()); offset += kChunkBytes) {
    const Chunk chunk(offset, source.bytes());
    std::memcpy(chunk.header.data(), &header, chunk.header.size());
    if (!source.read(chunk.payload_offset, chunk.payload)) return false;
    std::ranges::fill(chunk.padding, std::byte());
    checksum.add(chunk.checked);
    const uint64_t sum = checksum.value();
    std::memcpy(chunk.checksum.data(), &sum, chunk.checksum.size());
    file.write(chunk.bytes);
  }
  return true;
}

bool Folder::read(int64_t id, const Name& name, size_t payload, Loan* target) const try {
  const RawFile file(entry_path(id), RawFile::Mode::kRead);
  if (payload >= kLeastDirectBytes) file.go_direct();
  const EntryHeader header{.payload = payload, .name = name};
  Checksum checksum;
  for (size_t offset = 0; offset < file_size(payload); offset += kChunkBytes) {
    const Chunk chunk(offset, payload);
    if (!file.read(chunk.bytes)) return false;
    checksum.add(chunk.checked);
    const uint64_t sum = checksum.value();
    if (std::memcmp(chunk.header.data(), &header, chunk.header.size()) != 0 ||
        std::memcmp(chunk.checksum.data(), &sum, chunk.checksum.size()) != 0 ||
        (target != nullptr && !target->write(chunk.payload_offset, chunk.payload))) {
      return false;
    }
  }
  return true;
} catch (const Error&) {
  return false;
}

void Folder::remove(int64_t id) const {
  const fs::path path = entry_path(id);
  std::error_code error;
  fs::remove(path, error);
  if (error) throw Error("cannot remove {}: {}", path.string(), error.message());
  fs::remove(path.parent_path(), error);  // If it is empty.
}

fs::path Folder::entry_path(int64_t id) const {
  return path_ / "entries" / std::to_string(id / kEntriesInAFolder) / std::to_string(id);
}

}  // namespace reprise::disk
