#include "store/tables.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

namespace reprise::store {

const char* const kStoreSchema = R"(
  CREATE TABLE items (key TEXT UNIQUE, shelf TEXT, parent TEXT, expires INTEGER, version INTEGER,
                      bytes INTEGER, head TEXT, body TEXT);
  CREATE INDEX by_expiry ON items (expires) WHERE head NOT NULL;
  CREATE INDEX by_shelf ON items (shelf, expires) WHERE head NOT NULL;
  CREATE TABLE holds (key TEXT, holder INTEGER, PRIMARY KEY (key, holder)) WITHOUT ROWID;
  CREATE INDEX by_holder ON holds (holder);
  CREATE TABLE shelves (shelf TEXT PRIMARY KEY, bytes INTEGER);
  CREATE TRIGGER added AFTER INSERT ON items BEGIN
    INSERT INTO shelves VALUES (new.shelf, new.bytes)
    ON CONFLICT DO UPDATE SET bytes = bytes + new.bytes;
  END;
  CREATE TRIGGER changed AFTER UPDATE OF bytes ON items BEGIN
    UPDATE shelves SET bytes = bytes + new.bytes - old.bytes WHERE shelf = new.shelf;
  END;
  CREATE TRIGGER removed AFTER DELETE ON items BEGIN
    UPDATE shelves SET bytes = bytes - old.bytes WHERE shelf = old.shelf;
    DELETE FROM holds WHERE key = old.key;
  END;
  CREATE TABLE tombstones (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE,
                           expires INTEGER);
  CREATE TABLE unsent (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE);
  CREATE TABLE users (key TEXT, response TEXT, PRIMARY KEY (key, response)) WITHOUT ROWID;
  CREATE TABLE erased (place TEXT PRIMARY KEY, number INTEGER);
  CREATE TABLE state (cursor TEXT, reading INTEGER, watched INTEGER);
  INSERT INTO state VALUES ('', 9223372036854775807, 0);
)";

namespace {

constexpr size_t kRowBytes = 384;

Key key_in(const Database::Rows& row) {
  std::optional<Key> key = Key::parse(row.bytes(0));
  if (!key) throw DatabaseDamaged("the store has a key of no known kind");
  return std::move(*key);
}

Numbered numbered_in(const Database::Rows& row) {
  return {row.integer(1), key_in(row)};
}

}  // namespace

// None if the row is missing or damaged.
std::optional<Item> Tables::read_row(const Key& key) {
  Database::Rows row = database_.query(
      "SELECT parent, expires, version, head, body FROM items WHERE key = ?", key.name());
  if (!row.next()) return std::nullopt;
  std::optional<Json> head = row.bytes(3).empty() ? std::optional(Json()) : unseal(row.bytes(3));
  std::optional<Json> body = unseal(row.bytes(4));
  if (!head || !body) return std::nullopt;
  return Item{key, row.text(0), row.integer(1), row.integer(2), std::move(*head), std::move(*body)};
}

std::optional<Item> Tables::read(const Key& key) {
  std::optional<Item> item = key.policy().has_copy ? mend(key) : read_row(key);
  if (item || !has(key)) return item;
  throw Error("the stored {} {} is damaged; delete it and make it again", key.policy().name,
              key.id);
}

std::optional<Item> Tables::mend(const Key& key) {
  std::optional<Item> best;
  const auto copies_agree = [&] {
    std::optional<Item> copy = is_deleted(key) ? std::nullopt : copies_.read(key);
    best = read_row(key);
    const bool differs = best.has_value() != copy.has_value() ||
                         (copy && (copy->is_newer_than(*best) || best->is_newer_than(*copy)));
    // The copy is written first, so the row is never the newer.
    if (copy) best = std::move(copy);
    return !differs;
  };
  if (copies_agree()) return best;
  try {
    // Another process may be in the middle of a change.
    Transaction transaction(database_);
    if (copies_agree()) return best;
    write(*best);
    transaction.commit();
    spdlog::warn("store: a copy of {} was damaged or missing, and is mended", key.id);
  } catch (const DatabaseDamaged&) {
    throw;
  } catch (const std::exception& error) {
    spdlog::warn("store: a copy of {} cannot be mended: {}", key.id, error.what());
  }
  return best;
}

bool Tables::has(const Key& key) {
  return database_.run("SELECT 1 FROM items WHERE key = ?", key.name()) != 0;
}

std::map<std::string, int64_t> Tables::expiries(const Shelf& shelf) {
  std::map<std::string, int64_t> all;
  for (Database::Rows rows = database_.query(
           "SELECT key, expires FROM items WHERE shelf = ? AND head NOT NULL", shelf.name());
       rows.next();)
    all.emplace(key_in(rows).id, rows.integer(1));
  return all;
}

std::optional<int64_t> Tables::expiry(const Key& key) {
  Database::Rows row =
      database_.query("SELECT expires FROM items WHERE key = ? AND head NOT NULL", key.name());
  return row.first(first_column<int64_t>);
}

std::vector<Item> Tables::heads(const Shelf& shelf, int64_t now) {
  std::vector<Item> items;
  Database::Rows rows = database_.query(
      "SELECT key, expires, version, head FROM items WHERE shelf = ? AND expires > ? AND "
      "head NOT NULL ORDER BY rowid",
      shelf.name(), now);
  while (rows.next()) {
    Key key{shelf, key_in(rows).id};
    if (std::optional<Json> head = unseal(rows.bytes(3))) {
      items.push_back({std::move(key), "", rows.integer(1), rows.integer(2), std::move(*head)});
    } else if (std::optional<Item> copy = copies_.read(key)) {
      items.push_back(std::move(*copy));
    }
  }
  return items;
}

std::vector<Key> Tables::keys(Kind kind, int64_t now) {
  Database::Rows rows = database_.query(
      "SELECT key FROM items WHERE shelf > ?1 || ':' AND shelf < ?1 || ';' AND expires > ?2 AND "
      "head NOT NULL",
      std::string(Shelf{kind}.policy().name), now);
  return rows.all(key_in);
}

std::vector<Key> Tables::chain(const Key& key) {
  std::vector<Key> keys{key};
  while (true) {
    Database::Rows row =
        database_.query("SELECT parent FROM items WHERE key = ?", keys.back().name());
    if (!row.next()) return {};
    if (row.bytes(0).empty()) return keys;
    keys.push_back({key.shelf, row.text(0)});
  }
}

std::vector<Owner> Tables::holders(const Key& key) {
  return database_.query("SELECT holder FROM holds WHERE key = ?", key.name())
      .all(first_column<Owner>);
}

bool Tables::is_deleted(const Key& key) {
  return database_.run("SELECT 1 FROM tombstones WHERE key = ?", key.name()) != 0;
}

void Tables::write(Item item) {
  // A dependent item's key comes from its conversation, which may be sent again.
  if (item.key.policy().is_dependent)
    database_.run("DELETE FROM tombstones WHERE key = ?", item.key.name());
  if (is_deleted(item.key)) item.head = nullptr;
  write_row(item);
  if (!item.parent.empty()) hold(item.parent_key(), owner_for(item.key.id));
  mark_unsent(item.key);
  if (item.key.policy().has_copy && !item.is_hidden()) copies_.write(item);
}

void Tables::write_row(const Item& item) {
  const std::string head = item.is_hidden() ? "" : seal(item.head);
  const std::string body = seal(item.body);
  database_.run(R"(
      INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, ?6, nullif(?7, ''), ?8)
      ON CONFLICT DO UPDATE SET expires = ?4, version = ?5, bytes = ?6, head = nullif(?7, ''),
                                body = ?8)",
                item.key.name(), item.key.shelf.name(), item.parent, item.expires, item.version,
                kRowBytes + head.size() + body.size(), head, body);
}

void Tables::renew(const Key& key, int64_t expires) {
  database_.run("UPDATE items SET expires = ? WHERE key = ?", expires, key.name());
  mark_unsent(key);
}

void Tables::hold(const Key& key, Owner holder) {
  holder = listed(holder);
  if (database_.run("SELECT 1 FROM holds WHERE key = ? AND holder IN (0, ?)", key.name(), holder) !=
      0)
    return;
  database_.run("INSERT OR IGNORE INTO holds VALUES (?, ?)", key.name(), holder);
  mark_unsent(key);
}

void Tables::drop(const Key& key, std::optional<int64_t> until) {
  drop_one(key, until);
  if (!until || key.policy().is_dependent) return;
  for (const Kind kind : {Kind::kHandle, Kind::kResponse}) {
    Database::Rows rows =
        database_.query("SELECT key FROM items WHERE shelf = ? AND expires = ? AND head NOT NULL",
                        Shelf{kind, key.shelf.tenant}.name(), kUnstored);
    for (const Key& unstored : rows.all(key_in)) drop_one(unstored, until);
  }
}

void Tables::drop_one(const Key& key, std::optional<int64_t> until) {
  if (until) {
    database_.run("INSERT OR IGNORE INTO tombstones VALUES (NULL, ?, ?)", key.name(), *until);
    mark_unsent(key);
  }
  database_.run(
      "UPDATE items SET head = NULL, bytes = bytes - length(CAST(head AS BLOB)) WHERE key = ? AND "
      "head NOT NULL",
      key.name());
  if (key.policy().is_dependent) database_.run("DELETE FROM holds WHERE key = ?", key.name());
  collect(key);
  if (key.policy().has_copy) copies_.remove(key);
}

// Removes the item if nothing keeps it, and then those that only it has kept.
void Tables::collect(const Key& key) {
  for (std::vector<Key> loose{key}; !loose.empty();) {
    const Key next = std::move(loose.back());
    loose.pop_back();
    if (database_.run("SELECT 1 FROM holds WHERE key = ? LIMIT 1", next.name()) != 0 ||
        (!next.policy().is_dependent && expiry(next)))
      continue;
    database_.run("DELETE FROM items WHERE key = ?", next.name());
    Database::Rows held =
        database_.query("DELETE FROM holds WHERE holder = ? RETURNING key", owner_for(next.id));
    while (held.next()) loose.push_back(key_in(held));
  }
}

void Tables::make_room(const Key& newest, int64_t now) {
  const Policy& policy = newest.policy();
  const std::string shelf = newest.shelf.name();
  while (std::cmp_greater(database_.run("SELECT bytes FROM shelves WHERE shelf = ?", shelf),
                          policy.tenant_bytes)) {
    Database::Rows rows = database_.query(
        "SELECT key FROM items WHERE shelf = ? AND expires <= ? AND head NOT NULL "
        "AND key != ? ORDER BY expires, rowid LIMIT 1",
        shelf, policy.keeps_promised_time ? now : INT64_MAX, newest.name());
    const std::vector<Key> first = rows.all(key_in);
    if (first.empty()) return;
    drop(first.front());
  }
}

size_t Tables::purge(int64_t time, size_t most) {
  Database::Rows rows = database_.query(
      "SELECT key FROM items WHERE expires <= ? AND head NOT NULL LIMIT ?", time, most);
  const std::vector<Key> expired = rows.all(key_in);
  for (const Key& key : expired) drop(key);
  if (expired.size() == most) return most;
  database_.run("DELETE FROM tombstones WHERE expires <= ?", time);
  database_.run(
      "DELETE FROM users WHERE key NOT IN (SELECT key FROM tombstones) AND "
      "key NOT IN (SELECT key FROM items)");
  return expired.size();
}

void Tables::mark_unsent(const Key& key) {
  database_.run("REPLACE INTO unsent SELECT NULL, ? FROM state WHERE cursor != ''", key.name());
}

// Deletions come first, since other workers may still be serving those items.
void Tables::mark_all_unsent() {
  database_.script(R"(
      DELETE FROM unsent;
      INSERT INTO unsent SELECT NULL, key FROM tombstones ORDER BY number DESC;
      INSERT OR IGNORE INTO unsent SELECT NULL, key FROM items ORDER BY rowid DESC)");
}

int64_t Tables::unsent(const Key& key) {
  return database_.run("SELECT number FROM unsent WHERE key = ?", key.name());
}

std::vector<Numbered> Tables::first_unsent(size_t most) {
  return database_.query("SELECT key, number FROM unsent ORDER BY number LIMIT ?", most)
      .all(numbered_in);
}

void Tables::mark_sent(const Numbered& change) {
  database_.run("DELETE FROM unsent WHERE number = ? AND key = ?", change.number,
                change.key.name());
  if (change.key.policy().is_dependent && unsent(change.key) == 0)
    database_.run("DELETE FROM tombstones WHERE key = ?", change.key.name());
}

std::vector<Numbered> Tables::deletions_after(int64_t number, size_t most) {
  Database::Rows rows = database_.query(
      "SELECT key, number FROM tombstones WHERE number > ? ORDER BY number LIMIT ?", number, most);
  return rows.all(numbered_in);
}

int64_t Tables::erased(std::span<const std::string> places) {
  int64_t least = INT64_MAX;
  for (const std::string& place : places)
    least = std::min(least, database_.run("SELECT number FROM erased WHERE place = ?", place));
  return least;
}

void Tables::mark_erased(std::span<const std::string> places, int64_t number) {
  for (const std::string& place : places) {
    database_.run(
        "INSERT INTO erased VALUES (?1, ?2) ON CONFLICT DO UPDATE SET number = max(number, ?2)",
        place, number);
  }
}

void Tables::repeat_deletions(int64_t time) {
  database_.run(
      "REPLACE INTO tombstones SELECT NULL, key, expires FROM tombstones WHERE expires > ? "
      "ORDER BY number",
      time);
}

void Tables::add_user(const Key& handle, const std::string& response) {
  database_.run("INSERT OR IGNORE INTO users VALUES (?, ?)", handle.name(), response);
}

std::vector<std::string> Tables::users(const Key& handle) {
  return database_.query("SELECT response FROM users WHERE key = ?", handle.name())
      .all([](const Database::Rows& row) { return row.text(0); });
}

}  // namespace reprise::store
