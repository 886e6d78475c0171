#include "cache/disk/index.h"

#include <algorithm>
#include <utility>

namespace reprise::disk {
namespace {

namespace fs = std::filesystem;

// A reader holds up a request, and a writer only other writes.
constexpr int kReaderTimeoutMs = 1000;
constexpr int kWriterTimeoutMs = 10'000;
constexpr size_t kIndexPageBytes = 4096;

constexpr const char* kSchema = R"(
PRAGMA page_size = 4096;
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE entries (
  id INTEGER PRIMARY KEY, key INTEGER UNIQUE, parent INTEGER, root INTEGER, checkpoint INTEGER,
  tokens BLOB, footprint INTEGER, cost REAL, last_used INTEGER, uses INTEGER, kind INTEGER,
  turn INTEGER, leaf INTEGER, pinned INTEGER);
CREATE INDEX children ON entries (parent, checkpoint, tokens);
CREATE INDEX queues ON entries (pinned, checkpoint, kind, last_used) WHERE leaf;
CREATE TABLE ghosts (
  id INTEGER PRIMARY KEY, key INTEGER UNIQUE, last_used INTEGER, uses INTEGER, kind INTEGER,
  turn INTEGER);
CREATE TABLE pins (
  parent INTEGER, id TEXT, root INTEGER, tail BLOB, until INTEGER, bytes INTEGER,
  PRIMARY KEY (parent, id)) WITHOUT ROWID;
CREATE TABLE roots (
  key INTEGER PRIMARY KEY, model TEXT, engine TEXT, arithmetic TEXT, space TEXT, last_used INTEGER);
CREATE TABLE totals (clock INTEGER, entries INTEGER, bytes INTEGER);
INSERT INTO totals VALUES (0, 0, 0);
COMMIT;
)";

// Pages from before there were owners are of other arithmetic, and no deletion can find them. So
// they get an owner that no store has, which a server erases.
constexpr Owner kEarlierRelease{2};
constexpr const char* kAddOwners = R"(
ALTER TABLE entries ADD COLUMN owner INTEGER DEFAULT 2;
CREATE INDEX deletable ON entries (owner) WHERE owner > 1;
PRAGMA user_version = 1;
)";

// Reads a mark from the columns that start at `first`.
template <int first>
PageUse mark_in(const Database::Rows& row) {
  return {row.count(first), static_cast<uint16_t>(row.integer(first + 1)),
          static_cast<uint8_t>(row.integer(first + 2)),
          static_cast<uint8_t>(row.integer(first + 3))};
}

Entry entry_in(const Database::Rows& row) {
  return {row.integer(0),      row.integer(1),
          row.integer(2),      row.integer(3),
          row.integer(4) != 0, tokens_in(row.bytes(5)),
          row.count(6),        row.real(7),
          mark_in<8>(row),     static_cast<Owner>(row.integer(14))};
}

// It also rolls back what a killed writer left, which may be the very creation.
bool has_tables(Database& database) {
  return database.run("PRAGMA page_count") > 1;
}

}  // namespace

Index::Index(Database database) : database_(std::move(database)) {
  Database::Rows totals = database_.query("SELECT * FROM totals");
  if (!totals.next()) throw DatabaseDamaged("the index of pages has no totals");
  clock_ = totals.count(0);
  entries_ = totals.count(1);
  bytes_ = totals.count(2);
}

std::optional<Index> Index::read(const Folder& folder) {
  if (!fs::exists(folder.index_path())) return std::nullopt;
  Database database(folder.index_path(), kReaderTimeoutMs);
  database.script("BEGIN");
  if (!has_tables(database)) return std::nullopt;
  return Index(std::move(database));
}

Index Index::write(const Folder& folder) {
  const auto open = [&] {
    Database database(folder.index_path(), kWriterTimeoutMs);
    // What a power cut damages is only a miss. Without spilling, readers wait for commits alone.
    database.script(
        "PRAGMA synchronous = OFF; PRAGMA cache_spill = OFF; PRAGMA secure_delete = ON");
    return database;
  };
  std::optional<Database> database;
  if (fs::exists(folder.index_path())) database = open();
  if (!database || !has_tables(*database)) {
    if (folder.has_entries()) throw DatabaseDamaged("the index of pages is missing");
    database.reset();
    folder.wipe();
    RawFile(folder.index_path(), RawFile::Mode::kWrite)
        .write({});  // SQLite would let others read it.
    database = open();
    database->script(kSchema);
  }
  database->script("BEGIN IMMEDIATE");
  if (database->run("PRAGMA user_version") == 0) database->script(kAddOwners);
  return Index(std::move(*database));
}

void Index::commit(uint64_t clock) {
  database_.run("UPDATE totals SET clock = max(clock, ?), entries = ?, bytes = ?", clock, entries_,
                bytes_);
  database_.script("COMMIT");
}

std::optional<Entry> Index::find(Key key) {
  return database_.query("SELECT * FROM entries WHERE key = ?", key).first(entry_in);
}

// Blobs sort like a dictionary, so the one that shares most is next to where `tokens` would go.
std::optional<Entry> Index::closest_page(Key parent, TokenSpan tokens) {
  const std::optional<Entry> before = at_or_before(parent, false, tokens);
  Database::Rows later = database_.query(
      "SELECT * FROM entries WHERE parent = ? AND checkpoint = 0 AND tokens > ? ORDER BY tokens",
      parent, std::as_bytes(tokens));
  const std::optional<Entry> after = later.first(entry_in);
  const auto shared = [&](const std::optional<Entry>& entry) {
    return entry ? common_prefix(entry->tokens, tokens) : 0;
  };
  if (shared(before) == 0 && shared(after) == 0) return std::nullopt;
  return shared(before) >= shared(after) ? before : after;
}

std::optional<Entry> Index::longest_prefix(Key parent, bool checkpoint, TokenSpan tokens) {
  while (std::optional<Entry> entry = at_or_before(parent, checkpoint, tokens)) {
    const size_t shared = common_prefix(entry->tokens, tokens);
    if (shared == entry->tokens.size()) return entry;
    if (shared == tokens.size()) throw DatabaseDamaged("the index of pages is out of order");
    tokens = tokens.first(shared);
  }
  return std::nullopt;
}

std::optional<Entry> Index::at_or_before(Key parent, bool checkpoint, TokenSpan tokens) {
  Database::Rows rows = database_.query(
      "SELECT * FROM entries WHERE parent = ? AND checkpoint = ? AND tokens <= ? "
      "ORDER BY tokens DESC",
      parent, checkpoint, std::as_bytes(tokens));
  return rows.first(entry_in);
}

std::vector<Entry> Index::checkpoints_after(Key parent) {
  return database_.query("SELECT * FROM entries WHERE parent = ? AND checkpoint = 1", parent)
      .all(entry_in);
}

std::vector<Owner> Index::deletable_owners() {
  if (database_.run("PRAGMA user_version") == 0) return {kEarlierRelease};
  return database_.query("SELECT DISTINCT owner FROM entries WHERE owner > 1")
      .all(first_column<Owner>);
}

std::vector<Entry> Index::owned_by(Owner owner) {
  return database_.query("SELECT * FROM entries WHERE owner = ? AND owner > 1", owner)
      .all(entry_in);
}

std::optional<Owner> Index::heir_after(Key parent) {
  Database::Rows row = database_.query(
      "SELECT owner FROM entries WHERE parent = ? AND checkpoint = 0 ORDER BY owner LIMIT 1",
      parent);
  return row.first(first_column<Owner>);
}

bool Index::has_pages_after(Key parent, int64_t except_id) {
  return database_.run(
             "SELECT 1 FROM entries WHERE parent = ? AND checkpoint = 0 AND id != ? LIMIT 1",
             parent, except_id) != 0;
}

PageList Index::list(const Settings& settings, std::string_view suffix, size_t most) {
  PageList list;
  std::vector<Key> keys;
  for (Database::Rows roots = database_.query("SELECT key, space FROM roots WHERE arithmetic = ?",
                                              sha256_hex(settings.kv_fingerprint));
       roots.next();) {
    if (!roots.bytes(1).ends_with(suffix)) continue;
    list.items.push_back({.cache_namespace = roots.text(1)});
    keys.push_back(roots.integer(0));
  }
  for (size_t parent = 0; parent < keys.size() && !list.is_cut; ++parent) {
    Database::Rows rows = database_.query(
        "SELECT key, tokens, owner FROM entries WHERE parent = ? AND checkpoint = 0", keys[parent]);
    while (rows.next()) {
      list.is_cut = keys.size() >= most;
      if (list.is_cut) break;
      list.items.push_back(
          {parent, tokens_in(rows.bytes(1)), "", static_cast<Owner>(rows.integer(2))});
      keys.push_back(rows.integer(0));
    }
  }
  return list;
}

std::vector<Listing> Index::list() {
  Database::Rows rows = database_.query(
      "SELECT model, engine, space, last_used, pages, checkpoints, tokens, bytes FROM roots JOIN ("
      "  SELECT root, sum(NOT checkpoint) AS pages, sum(checkpoint) AS checkpoints,"
      "    sum(iif(checkpoint, 0, length(tokens) / 4)) AS tokens, sum(footprint) AS bytes"
      "  FROM entries GROUP BY root) ON root = key ORDER BY last_used DESC, bytes DESC");
  return rows.all([](const Database::Rows& row) {
    return Listing{row.text(0),  row.text(1),  row.text(2),  row.integer(3),
                   row.count(4), row.count(5), row.count(6), row.count(7)};
  });
}

size_t Index::footprint() {
  constexpr size_t kGrowth = 16 * kIndexPageBytes;  // By one more entry.
  const auto index = static_cast<size_t>(database_.run("PRAGMA page_count")) * kIndexPageBytes;
  // The journal is never much larger than the index.
  return bytes_ + (2 * index) + (index / 256) + kGrowth;
}

void Index::check() {
  Database::Rows verdict = database_.query("PRAGMA quick_check(1)");
  if (!verdict.next() || verdict.bytes(0) != "ok" ||
      std::cmp_not_equal(database_.run("SELECT total(footprint) FROM entries"), bytes_)) {
    throw DatabaseDamaged("the index of pages is damaged");
  }
}

void Index::add(Entry& entry) {
  const PageUse& mark = entry.mark;
  entry.id = database_.run(
      "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?) RETURNING id",
      entry.key, entry.parent, entry.root, entry.checkpoint, std::as_bytes(TokenSpan(entry.tokens)),
      entry.footprint, entry.cost, mark.last_used, mark.uses, mark.kind, mark.turn,
      !has_pages_after(entry.key), entry.owner);
  if (!entry.checkpoint)
    database_.run("UPDATE entries SET leaf = 0, pinned = 0 WHERE key = ?", entry.parent);
  ++entries_;
  bytes_ += entry.footprint;
}

void Index::remove(const Entry& entry) {
  if (entry.footprint > bytes_ ||
      database_.run("DELETE FROM entries WHERE id = ? RETURNING 1", entry.id) == 0) {
    throw DatabaseDamaged("the index of pages contradicts itself");
  }
  --entries_;
  bytes_ -= entry.footprint;
  if (!entry.checkpoint && !has_pages_after(entry.parent))
    database_.run("UPDATE entries SET leaf = 1 WHERE key = ?", entry.parent);
  if (entry.parent == entry.root && !has_pages_after(entry.key)) {
    database_.run(
        "DELETE FROM roots WHERE key = ?1 AND NOT EXISTS (SELECT 1 FROM entries WHERE parent = ?1)",
        entry.root);
  }
}

void Index::set_mark(const Entry& entry) {
  const PageUse& mark = entry.mark;
  database_.run("UPDATE entries SET last_used = ?, uses = ?, kind = ?, turn = ? WHERE id = ?",
                mark.last_used, mark.uses, mark.kind, mark.turn, entry.id);
}

void Index::set_owner(Entry& entry, Owner owner) {
  if (std::exchange(entry.owner, owner) != owner)
    database_.run("UPDATE entries SET owner = ? WHERE id = ?", owner, entry.id);
}

void Index::label(Key root, const Settings& settings, const std::string& cache_namespace,
                  int64_t unix_now) {
  database_.run(
      "REPLACE INTO roots SELECT ?1, ?2, ?3, ?4, ?5, ?6 WHERE EXISTS "
      "(SELECT 1 FROM entries WHERE parent = ?1)",
      root, settings.model, settings.engine, sha256_hex(settings.kv_fingerprint), cache_namespace,
      unix_now);
}

bool Index::has_only_others(const Settings& settings) {
  return database_.run("SELECT max(model = ?) AND NOT max(arithmetic = ?) FROM roots",
                       settings.model, sha256_hex(settings.kv_fingerprint)) != 0;
}

std::vector<Entry> Index::candidates(bool newest, const std::unordered_set<int64_t>& except) {
  const char* sql = newest ? "SELECT * FROM entries WHERE leaf AND pinned = 0 AND checkpoint = ? "
                             "AND kind = ? ORDER BY last_used DESC"
                           : "SELECT * FROM entries WHERE leaf AND pinned = 0 AND checkpoint = ? "
                             "AND kind = ? ORDER BY last_used";
  std::vector<Entry> entries;
  for (const bool checkpoint : {false, true}) {
    for (size_t kind = 0; kind < Demand::kKinds; ++kind) {
      Database::Rows rows = database_.query(sql, checkpoint, kind);
      std::optional<Entry> entry = rows.first(entry_in);
      while (entry && except.contains(entry->id)) entry = rows.first(entry_in);
      if (entry) entries.push_back(std::move(*entry));
    }
  }
  return entries;
}

std::vector<PageUse> Index::add_ghost(const Entry& entry) {
  const PageUse& mark = entry.mark;
  const int64_t id = database_.run("REPLACE INTO ghosts VALUES (NULL, ?, ?, ?, ?, ?) RETURNING id",
                                   entry.key, mark.last_used, mark.uses, mark.kind, mark.turn);
  const auto most = static_cast<int64_t>(std::max<size_t>(4 * entries_, 1024));
  Database::Rows rows = database_.query(
      "DELETE FROM ghosts WHERE id <= ? RETURNING last_used, uses, kind, turn", id - most);
  return rows.all(mark_in<0>);
}

std::optional<PageUse> Index::take_ghost(Key key) {
  Database::Rows rows = database_.query(
      "DELETE FROM ghosts WHERE key = ? RETURNING last_used, uses, kind, turn", key);
  return rows.first(mark_in<0>);
}

void Index::pin(const std::string& id, Key root, Key parent, TokenSpan tail, int64_t until,
                size_t bytes) {
  // Another model may have the same pin, under another root.
  database_.run("DELETE FROM pins WHERE id = ? AND root = ?", id, root);
  database_.run("UPDATE pins SET until = ? WHERE id = ?", until, id);
  database_.run("INSERT INTO pins VALUES (?, ?, ?, ?, ?, ?)", parent, id, root, std::as_bytes(tail),
                until, bytes);
}

void Index::unpin(const std::string& id) {
  database_.run("UPDATE pins SET until = 0 WHERE id = ?", id);
  expire_pins(0);
}

void Index::expire_pins(int64_t unix_now) {
  if (database_.run("DELETE FROM pins WHERE until <= ? RETURNING 1", unix_now) != 0)
    database_.run("UPDATE entries SET pinned = 0 WHERE leaf AND pinned = 1");
}

bool Index::limit_pins(size_t bytes) {
  const bool over =
      database_.run(
          "UPDATE pins SET until = 0 WHERE (parent, id) IN (SELECT parent, id FROM ("
          "  SELECT parent, id, sum(bytes) OVER (ORDER BY bytes, until, id) AS so_far FROM pins"
          ") WHERE so_far > ?) RETURNING 1",
          std::min<size_t>(bytes, INT64_MAX)) != 0;
  if (over) expire_pins(0);
  return over;
}

bool Index::set_aside_if_pinned(const Entry& entry) {
  bool needed = database_.run("SELECT 1 FROM pins WHERE parent = ?", entry.key) != 0;
  Database::Rows pins = database_.query("SELECT tail FROM pins WHERE parent = ?", entry.parent);
  while (!needed && pins.next()) {
    const Tokens tail = tokens_in(pins.bytes(0));
    if (entry.checkpoint) {
      needed = entry.tokens == tail;
    } else if (!tail.empty() && starts_with(entry.tokens, tail)) {
      Database::Rows others = database_.query(
          "SELECT * FROM entries WHERE parent = ? AND checkpoint = 0 AND tokens >= ? AND id != ? "
          "ORDER BY tokens",
          entry.parent, std::as_bytes(TokenSpan(tail)), entry.id);
      const std::optional<Entry> other = others.first(entry_in);
      needed = !other || !starts_with(other->tokens, tail);
    }
  }
  if (needed) database_.run("UPDATE entries SET pinned = 1 WHERE id = ?", entry.id);
  return needed;
}

}  // namespace reprise::disk
