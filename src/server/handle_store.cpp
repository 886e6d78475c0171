#include "server/handle_store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <set>
#include <tuple>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIdStart = "cache_";
constexpr size_t kIdDigits = 24;
// Written in this order, so the first is never the older.
constexpr std::array kCopies{".handle", ".copy"};

bool is_id(std::string_view id) {
  return id.size() == kIdStart.size() + kIdDigits && id.starts_with(kIdStart) &&
         id.find_first_not_of("0123456789abcdef", kIdStart.size()) == std::string_view::npos;
}

std::string sealed(std::string_view json) {
  return fmt::format("reprise-handle 1 {}\n{}", sha256_hex(json), json);
}

std::string_view json_in(std::string_view file) {
  return file.substr(file.find('\n') + 1);
}

// One tenant's handles, locked.
class Shelf {
 public:
  Shelf(const fs::path& folder, int64_t now) : folder_(folder), lock_(folder), now_(now) {}

  void write(const Handle& handle) const {
    const std::string file = sealed(dump_json(handle.json()));
    for (const char* copy : kCopies) replace(handle.id + copy, file);
  }

  std::optional<Handle> read(const std::string& id) const {
    std::array<std::string, kCopies.size()> files;
    std::ranges::transform(kCopies, files.begin(), [&](const char* copy) {
      std::ifstream input(folder_ / (id + copy), std::ios::binary);
      return std::string(std::istreambuf_iterator<char>(input), {});
    });
    const auto* const good = std::ranges::find_if(
        files, [](const std::string& file) { return file == sealed(json_in(file)); });
    if (good == files.end()) {
      if (!has(id)) return std::nullopt;
      throw Error("both files of {} are damaged or of a later release; delete it and make it again",
                  id);
    }
    Handle handle = Handle::from(id, parse_json(json_in(*good)));
    const bool expired = handle.expires_at <= now_;
    try {
      if (expired) remove(id);
      for (size_t i = 0; i < files.size() && !expired; ++i) {
        if (files[i] == *good) continue;
        replace(id + kCopies[i], *good);
        spdlog::warn("handles: {}{} was damaged or missing, and is mended", id, kCopies[i]);
      }
    } catch (const std::exception& error) {
      spdlog::warn("handles: {}", error.what());
    }
    return expired ? std::nullopt : std::optional(std::move(handle));
  }

  std::vector<Handle> read_all() const {
    std::set<std::string> ids;
    for (const fs::path& file : fs::directory_iterator(folder_)) ids.insert(file.stem());
    std::vector<Handle> handles;
    for (const std::string& id : ids) {
      try {
        if (std::optional<Handle> handle = is_id(id) ? read(id) : std::nullopt)
          handles.push_back(std::move(*handle));
      } catch (const Error& error) {
        spdlog::error("handles: {}", error.what());
      }
    }
    std::ranges::stable_sort(handles, {}, &Handle::created_at);
    return handles;
  }

  bool has(const std::string& id) const {
    return std::ranges::any_of(kCopies,
                               [&](const char* copy) { return fs::exists(folder_ / (id + copy)); });
  }

  void remove(const std::string& id) const {
    for (const char* copy : kCopies) fs::remove(folder_ / (id + copy));
    fs::remove(pending());
    lock_.sync();
  }

 private:
  fs::path pending() const { return folder_ / "pending"; }

  void replace(const std::string& name, std::string_view bytes) const {
    const RawFile file(pending(), RawFile::Mode::kWrite);
    file.write(bytes_of(bytes));
    file.sync();
    fs::rename(pending(), folder_ / name);
    lock_.sync();
  }

  fs::path folder_;
  FolderLock lock_;
  int64_t now_;
};

}  // namespace

Json Handle::json() const {
  return {{"name", name},
          {"created_at", created_at},
          {"expires_at", expires_at},
          {"tokens", tokens},
          {"content", content}};
}

Handle Handle::from(const std::string& id, const Json& json) {
  return {id,
          json.at("name"),
          json.at("created_at"),
          json.at("expires_at"),
          json.at("tokens"),
          json.at("content")};
}

HandleStore::HandleStore(const fs::path& cache_folder, std::function<int64_t()> now)
    : root_(cache_folder / "handles"), now_(std::move(now)) {}

std::string HandleStore::new_id() {
  return std::string(kIdStart) + random_hex(kIdDigits);
}

void HandleStore::add(const std::string& tenant, const Handle& handle,
                      const std::function<void(const std::vector<Handle>&)>& admit) const {
  make_private_folder(root_);
  const Shelf shelf(folder_of(tenant), now_());
  admit(shelf.read_all());
  try {
    shelf.write(handle);
    FolderLock(root_).sync();
  } catch (const std::exception&) {
    shelf.remove(handle.id);
    throw;
  }
}

void HandleStore::put(const std::string& tenant, const Handle& handle) const {
  if (!is_id(handle.id)) return;
  make_private_folder(root_);
  Shelf(folder_of(tenant), now_()).write(handle);
}

std::optional<Handle> HandleStore::find(const std::string& tenant, const std::string& id) const {
  if (!is_id(id) || !fs::exists(folder_of(tenant))) return std::nullopt;
  return Shelf(folder_of(tenant), now_()).read(id);
}

std::vector<Handle> HandleStore::list(const std::string& tenant) const {
  if (!fs::exists(folder_of(tenant))) return {};
  return Shelf(folder_of(tenant), now_()).read_all();
}

std::optional<Handle> HandleStore::set_expiry(const std::string& tenant, const std::string& id,
                                              int64_t expires_at) const {
  if (!is_id(id) || !fs::exists(folder_of(tenant))) return std::nullopt;
  const Shelf shelf(folder_of(tenant), now_());
  std::optional<Handle> handle = shelf.read(id);
  if (!handle) return std::nullopt;
  handle->expires_at = expires_at;
  shelf.write(*handle);
  return handle;
}

bool HandleStore::remove(const std::string& tenant, const std::string& id) const {
  if (!is_id(id) || !fs::exists(folder_of(tenant))) return false;
  const Shelf shelf(folder_of(tenant), now_());
  if (!shelf.has(id)) return false;
  shelf.remove(id);
  return true;
}

size_t HandleStore::sweep() const {
  if (!fs::exists(root_)) return 0;
  size_t count = 0;
  for (const fs::directory_entry& folder : fs::directory_iterator(root_)) {
    if (folder.is_directory()) count += Shelf(folder, now_()).read_all().size();
  }
  return count;
}

void HandleStore::clear() const {
  fs::remove_all(root_);
}

fs::path HandleStore::folder_of(const std::string& tenant) const {
  return root_ / sha256_hex(tenant).substr(0, 32);
}

}  // namespace reprise
