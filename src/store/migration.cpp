#include "store/migration.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/clock.h"
#include "base/digest.h"
#include "base/files.h"

namespace reprise::store {
namespace {

namespace fs = std::filesystem;

constexpr std::array kEarlierFolders{"handles", "responses", "turns", "unsent-1"};

Json json_in(std::string_view text) {
  return parse_json(text, text.size());
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::error_code missing;
  return {fs::directory_iterator(folder, missing), fs::directory_iterator()};
}

// An item that the store already has is newer than its old file.
void import_item(Tables& tables, const Item& item) {
  if (tables.has(item.key) || tables.is_deleted(item.key)) return;
  tables.write(item);
  if (item.key.policy().is_dependent) tables.hold(item.key, Owner::kListed);
}

// The `.handle` was written first, so it is never the older of the two.
std::optional<Item> read_handle(const fs::path& file) {
  for (const char* extension : {".handle", ".copy"}) {
    const fs::path copy = fs::path(file).replace_extension(extension);
    if (!fs::exists(copy)) continue;
    const MappedFile mapped(copy);
    const std::string_view json = mapped.text().substr(mapped.text().find('\n') + 1);
    if (mapped.text().starts_with(fmt::format("reprise-handle 1 {}\n", sha256_hex(json))))
      return from_format_1({{Kind::kHandle, file.parent_path().filename()}, file.stem()},
                           json_in(json));
  }
  return std::nullopt;
}

// The importers below return the files that they have taken in whole.

std::vector<fs::path> import_handles(const fs::path& folder, Tables& tables) {
  std::vector<fs::path> taken;
  for (const fs::path& tenant : files_in(folder)) {
    for (fs::path& file : files_in(tenant)) {
      if (const std::optional<Item> item = read_handle(file)) {
        import_item(tables, *item);
      } else if (file.filename() != "pending") {
        spdlog::warn("store: {} is damaged, and is left where it is", file.string());
        continue;
      }
      taken.push_back(std::move(file));
    }
  }
  return taken;
}

std::vector<fs::path> import_deletions(const fs::path& folder, Tables& tables) {
  constexpr std::string_view kPrefix = "reprise:1:";
  std::vector<fs::path> files = files_in(folder);
  for (const fs::path& file : files) {
    // A deletion that was cut short was never confirmed to its client.
    const Json command = Json::parse(MappedFile(file).text(), nullptr, false);
    if (!command.is_array()) continue;
    if (const auto key = Key::parse(command.at(1).get<std::string>().substr(kPrefix.size())))
      tables.drop(*key, unix_seconds() + kTombstoneLifetime);
  }
  return files;
}

template <class Convert>
std::vector<fs::path> import_rows(const fs::path& path, const char* sql, Tables& tables,
                                  Convert convert) {
  if (!fs::exists(path)) return {};
  std::vector<Item> batch;
  const auto write_batch = [&] {
    for (const Item& item : std::exchange(batch, {})) import_item(tables, item);
  };
  constexpr int kPatienceMs = 10'000;
  constexpr size_t kBatch = 64;
  std::optional<Database> old;
  std::optional<Database::Rows> rows;
  for (bool has_more = true; has_more; write_batch()) {
    // Only the old file's damage is passed over.
    try {
      if (!old && old.emplace(path, kPatienceMs).run("PRAGMA user_version") == 0) break;
      if (!rows) rows = old->query(sql);
      while (batch.size() < kBatch && (has_more = rows->next())) batch.push_back(convert(*rows));
    } catch (const DatabaseDamaged& damage) {
      spdlog::warn("store: {}, and is left where it is", damage.what());
      write_batch();
      return {};
    }
  }
  return {path, path.string() + "-wal", path.string() + "-shm"};
}

Key key_of_row(Kind kind, const Database::Rows& row) {
  return {{kind, row.text(0)}, row.text(1)};
}

Json json_of_column(const Database::Rows& row, int column) try {
  return row.bytes(column).empty() ? Json() : json_in(row.bytes(column));
} catch (const Error& error) {
  throw DatabaseDamaged("the row of {} is damaged: {}", row.bytes(1), error.what());
}

Item response_of_row(const Database::Rows& row) {
  return from_format_1(key_of_row(Kind::kResponse, row), {{"previous", row.bytes(2)},
                                                          {"created", row.integer(3)},
                                                          {"items", json_of_column(row, 4)},
                                                          {"response", json_of_column(row, 5)}});
}

Item turn_of_row(const Database::Rows& row) {
  Item item = from_format_1(key_of_row(Kind::kTurn, row), json_of_column(row, 3));
  item.expires = row.integer(2) + kLifetime;
  return item;
}

}  // namespace

Item from_format_1(Key key, const Json& value) {
  Item item{.key = std::move(key)};
  switch (item.key.shelf.kind) {
    case Kind::kHandle:
      for (const char* field : {"name", "created_at", "tokens"}) item.head[field] = value.at(field);
      item.expires = value.at("expires_at");
      item.body = value.at("content");
      break;
    case Kind::kResponse:
      item.parent = value.at("previous");
      item.expires = value.at("created").get<int64_t>() + kLifetime;
      item.head = value.at("response");
      item.body = value.at("items");
      break;
    case Kind::kTurn:
      item.expires = unix_seconds() + kLifetime;
      item.body = value;
  }
  return item;
}

bool has_earlier_formats(const fs::path& cache_folder) {
  std::error_code unreadable;
  return std::ranges::any_of(kEarlierFolders, [&](const char* name) {
    return fs::exists(cache_folder / name, unreadable);
  });
}

void migrate(const fs::path& cache_folder, Tables& tables) {
  if (!has_earlier_formats(cache_folder)) return;
  Transaction transaction(tables.database());
  const std::array taken{
      import_handles(cache_folder / "handles", tables),
      import_rows(cache_folder / "responses/responses.db",
                  "SELECT tenant, id, previous, created, items, response FROM responses", tables,
                  response_of_row),
      import_rows(cache_folder / "turns/turns.db", "SELECT tenant, key, used, value FROM turns",
                  tables, turn_of_row),
      import_deletions(cache_folder / "unsent-1", tables)};
  transaction.commit();
  tables.database().scrub();

  for (const std::vector<fs::path>& files : taken) {
    for (const fs::path& file : files) fs::remove(file);
  }
  std::error_code not_empty;
  for (const fs::path& tenant : files_in(cache_folder / "handles")) fs::remove(tenant, not_empty);
  for (const char* name : kEarlierFolders) fs::remove(cache_folder / name, not_empty);
}

}  // namespace reprise::store
