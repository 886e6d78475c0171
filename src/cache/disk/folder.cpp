#include "cache/disk/folder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <system_error>
#include <vector>

#include "base/error.h"

namespace reprise::disk {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kFormat = 1;
// So few that their folder takes one block.
constexpr int64_t kEntriesInAFolder = 128;
// Small enough to stay in the processor's cache between its copy and its checksum.
constexpr size_t kChunkBytes = size_t{256} << 10U;

struct Header {
  std::array<char, 4> magic{'R', 'P', 'K', 'V'};
  uint32_t format = kFormat;
  uint64_t payload = 0;
  Name name{};

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 48);

template <class T>
std::span<std::byte> storage_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

std::span<std::byte> chunk_for(size_t bytes_left) {
  thread_local std::vector<std::byte> buffer(kChunkBytes);
  return std::span(buffer).first(std::min(bytes_left, kChunkBytes));
}

}  // namespace

Folder::Folder(const fs::path& cache_folder)
    : path_(cache_folder / fmt::format("pages-{}", kFormat)) {}

void Folder::wipe() const {
  // The index goes first, since entries without one are known to be waste.
  for (const char* name : {"index.db", "index.db-journal", "entries"}) {
    std::error_code error;
    fs::remove_all(path_ / name, error);
    if (error) throw Error("cannot remove {}: {}", (path_ / name).string(), error.message());
  }
}

size_t Folder::footprint(size_t payload) {
  constexpr size_t kBlock = 4096;
  // One block more, for the folder that it may be left alone in.
  return (ceil_div(sizeof(Header) + payload + sizeof(uint64_t), kBlock) + 1) * kBlock;
}

bool Folder::write(int64_t id, const Name& name, Loan& source) const {
  const fs::path path = entry_path(id);
  make_private_folder(path.parent_path().parent_path());
  make_private_folder(path.parent_path());
  PrivateFile file(path);
  Checksum checksum;
  Header header{.payload = source.bytes(), .name = name};
  checksum.add(storage_of(header));
  file.append(storage_of(header));
  for (size_t offset = 0; offset < source.bytes(); offset += kChunkBytes) {
    const std::span<std::byte> chunk = chunk_for(source.bytes() - offset);
    if (!source.read(offset, chunk)) return false;
    checksum.add(chunk);
    file.append(chunk);
  }
  uint64_t sum = checksum.value();
  file.append(storage_of(sum));
  return true;
}

bool Folder::read(int64_t id, const Name& name, size_t payload, Loan* target) const {
  const FileHandle file(std::fopen(entry_path(id).c_str(), "rb"));
  if (!file) return false;
  std::setvbuf(file.get(), nullptr, _IONBF, 0);
  const auto fill = [&](std::span<std::byte> bytes) {
    return std::fread(bytes.data(), 1, bytes.size(), file.get()) == bytes.size();
  };
  Checksum checksum;
  Header header;
  if (!fill(storage_of(header)) || header != Header{.payload = payload, .name = name}) return false;
  checksum.add(storage_of(header));
  for (size_t offset = 0; offset < payload; offset += kChunkBytes) {
    const std::span<std::byte> chunk = chunk_for(payload - offset);
    if (!fill(chunk) || (target != nullptr && !target->write(offset, chunk))) return false;
    checksum.add(chunk);
  }
  uint64_t sum = 0;
  return fill(storage_of(sum)) && sum == checksum.value();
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
