#include "store/copies.h"

#include <fstream>
#include <sstream>

#include "base/digest.h"
#include "base/files.h"

namespace reprise::store {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPendingName = "pending";

std::optional<Item> read_copy(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return decode(text.view());
}

}  // namespace

std::optional<Item> Copies::read(const Key& key) const {
  std::optional<Item> item = read_copy(path_of(key));
  if (!item || item->key.name() != key.name()) return std::nullopt;
  item->key = key;
  return item;
}

std::vector<Key> Copies::keys() const {
  std::vector<Key> keys;
  std::error_code missing;
  for (const fs::path& file : fs::directory_iterator(folder_, missing)) {
    if (std::optional<Item> item = read_copy(file); item && file.filename() != kPendingName)
      keys.push_back(std::move(item->key));
  }
  return keys;
}

void Copies::write(const Item& item) const {
  if (folder_.empty()) return;
  const FolderLock folder(folder_);
  const RawFile file(folder_ / kPendingName, RawFile::Mode::kWrite);
  file.write(bytes_of(encode(item)));
  file.sync();
  fs::rename(folder_ / kPendingName, path_of(item.key));
  folder.sync();
}

void Copies::remove(const Key& key) const {
  if (!fs::exists(folder_)) return;
  const FolderLock folder(folder_);
  fs::remove(folder_ / kPendingName);
  if (fs::remove(path_of(key))) folder.sync();
}

fs::path Copies::path_of(const Key& key) const {
  return folder_.empty() ? folder_ : folder_ / sha256_hex(key.name());
}

}  // namespace reprise::store
