#include "engine/weight_files/folder.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"

namespace reprise::weight_files {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".weights";
constexpr size_t kNameBytes = 16;

fs::path path_of(const fs::path& folder, const Content& content) {
  return folder / fmt::format("{:02x}{}",
                              fmt::join(std::span(content.identity).first(kNameBytes), ""),
                              kExtension);
}

bool has_our_name(const fs::path& path) {
  const std::string name = path.filename();
  return name.find_first_not_of("0123456789abcdef") == 2 * kNameBytes &&
         name.substr(2 * kNameBytes) == kExtension;
}

struct Entry {
  File file;
  Listing listing;
};

// The least recently used comes first. An idle file stays locked as long as its entry lives, so the
// caller must hold the folder's lock for that long: others would take the file to be in use.
std::vector<Entry> scan(const fs::path& folder) {
  std::vector<Entry> entries;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    try {
      std::optional<File> file = has_our_name(path) ? File::open(path) : std::nullopt;
      if (!file) continue;
      Listing listing{path, file->label(), file->stamp().bytes,
                      std::chrono::floor<std::chrono::seconds>(file->last_used()).count(),
                      !file->try_own()};
      entries.push_back({*std::move(file), std::move(listing)});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): what is not ours is left alone.
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return entry.file.last_used(); });
  return entries;
}

size_t default_budget(size_t room) {
  constexpr size_t kMost = size_t{100} << 30U;
  return std::min(room / 2, kMost);
}

// Evicts idle files until the folder is within its limits, with `bytes` more if those can fit.
// Otherwise it returns why they cannot. The caller holds the folder's lock.
std::optional<std::string> make_room(const Settings& settings, size_t bytes) {
  const fs::path folder = folder_in(settings.cache_folder);
  const std::vector<Entry> entries = scan(folder);
  size_t held = 0;
  size_t in_use = 0;
  for (const auto& [file, listing] : entries) {
    held += listing.bytes;
    in_use += listing.is_in_use ? listing.bytes : 0;
  }
  const fs::space_info disk = fs::space(folder);
  const size_t room = disk.available + held;
  const size_t usable = room - std::min(room, disk_margin(disk.capacity) + settings.reserved_bytes);

  std::optional<std::string> refusal;
  if (settings.budget && in_use + bytes > *settings.budget) {
    refusal = fmt::format("a file of {} does not fit --cache-weights {}, of which {} is in use",
                          format_size(bytes), format_size(*settings.budget), format_size(in_use));
  } else if (in_use + bytes > usable) {
    refusal =
        fmt::format("a file of {} does not fit the disk, which has {} to spare beside --cache-disk",
                    format_size(bytes), format_size(usable - std::min(usable, in_use)));
  }
  if (!refusal) held += bytes;
  const auto evict = [&](const Entry& entry) {
    if (!entry.listing.is_in_use && entry.file.remove()) held -= entry.listing.bytes;
  };
  for (const Entry& entry : entries) {
    if (!entry.listing.model) evict(entry);
  }
  const size_t most = std::min(settings.budget.value_or(default_budget(room)), usable);
  for (const Entry& entry : entries) {
    if (entry.listing.model && held > most) evict(entry);
  }
  return refusal;
}

File find_or_write(const Settings& settings, const Content& content, size_t threads) {
  const fs::path folder = folder_in(settings.cache_folder);
  const fs::path path = path_of(folder, content);
  const size_t bytes = content.file_bytes();
  std::optional<FolderLock> lock(std::in_place, folder);
  while (bytes <= settings.budget.value_or(bytes)) {
    std::optional<File> found = File::open(path);
    if (!found) break;
    if (!found->try_share()) {
      lock.reset();
      spdlog::info("weights: waiting for the server that is writing {}", path.string());
      found->share();
      lock.emplace(folder);
    }
    if (found->holds(content)) {
      make_room(settings, 0);
      return *std::move(found);
    }
    if (!found->remove()) throw Error("{} is damaged, and cannot be removed", path.string());
  }
  if (const auto refusal = make_room(settings, bytes)) throw Error("{}", *refusal);
  File file = File::create(path, bytes);
  lock.reset();
  spdlog::info("weights: repacking {} into {}, for this and later starts", format_size(bytes),
               path.string());
  file.write(content, settings.model, threads);
  return file;
}

}  // namespace

bool Settings::wants(size_t bytes) const {
  // Less than this is repacked in about the time that a vocabulary takes to load.
  constexpr size_t kLeastWorthAFile = size_t{256} << 20U;
  return budget ? *budget > 0 : bytes >= kLeastWorthAFile;
}

fs::path folder_in(const fs::path& cache_folder) {
  return cache_folder / "weights";
}

std::unique_ptr<Mapped> map(const Settings& settings, const Content& content, size_t threads) try {
  // More would only wait for the disk or for memory.
  constexpr size_t kMostThreads = 16;
  threads = std::clamp<size_t>(threads, 1, kMostThreads);
  return std::make_unique<Mapped>(find_or_write(settings, content, threads), content, threads);
} catch (const fs::filesystem_error& error) {
  throw Error("cannot read {}: {}", folder_in(settings.cache_folder).string(),
              error.code().message());
}

std::vector<Listing> list(const fs::path& cache_folder) try {
  const fs::path folder = folder_in(cache_folder);
  if (!fs::exists(folder)) return {};
  const FolderLock lock(folder);
  std::vector<Listing> listings;
  for (Entry& entry : scan(folder)) listings.push_back(std::move(entry.listing));
  return listings;
} catch (const std::runtime_error&) {
  return {};
}

size_t total_bytes(const fs::path& cache_folder) {
  size_t bytes = 0;
  for (const Listing& listing : list(cache_folder)) bytes += listing.bytes;
  return bytes;
}

size_t clear(const fs::path& cache_folder) {
  const fs::path folder = folder_in(cache_folder);
  if (!fs::exists(folder)) return 0;
  const FolderLock lock(folder);
  size_t bytes = 0;
  for (const auto& [file, listing] : scan(folder)) {
    if (listing.is_in_use) continue;
    if (!file.remove()) throw Error("cannot remove {}", listing.path.string());
    bytes += listing.bytes;
  }
  return bytes;
}

}  // namespace reprise::weight_files
