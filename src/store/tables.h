#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/owner.h"
#include "base/sqlite.h"
#include "store/copies.h"
#include "store/item.h"

namespace reprise::store {

extern const char* const kStoreSchema;

/// A row that the store numbers in the order of events.
struct Numbered {
  int64_t number = 0;
  Key key;
};

/// What is to be erased outside the store.
struct Deletion {
  Key key;
  /// For a handle: the ids of the responses that have named it here.
  std::vector<std::string> users;
};

/// The store's tables, as docs/formats.md specifies them, for one thread's turn at the database.
/// `write`, `drop`, `make_room` and `purge` need a transaction. Failures throw Error.
///
/// A *hold* keeps an item for an owner: a response holds the one that it continues, and a request
/// holds the turns that it used. A deleted item stays hidden while it is held, and lets go of what
/// it holds itself once it is not.
class Tables {
 public:
  Tables(Database& database, const Copies& copies) : database_(database), copies_(copies) {}

  /// Reads an item, even if it is hidden or has expired.
  std::optional<Item> read(const Key& key);
  /// Whether the item has a row, even a hidden one.
  bool has(const Key& key);
  /// When each of the shelf's items expires, by id, without the hidden ones.
  std::map<std::string, int64_t> expiries(const Shelf& shelf);
  /// None if the item is missing or hidden. This works on a damaged item too.
  std::optional<int64_t> expiry(const Key& key);
  /// The items that expire after `now`, without their bodies, in the order of their arrival.
  std::vector<Item> heads(const Shelf& shelf, int64_t now);
  /// All tenants' keys of this kind that expire after `now`.
  std::vector<Key> keys(Kind kind, int64_t now);
  /// An item's key and those of the items that it continues, the newest first. Empty unless all are
  /// here.
  std::vector<Key> chain(const Key& key);
  std::vector<Owner> holders(const Key& key);
  bool is_deleted(const Key& key);

  /// Adds or replaces an item, hidden if it was deleted.
  void write(Item item);
  void renew(const Key& key, int64_t expires);
  void hold(const Key& key, Owner holder);
  /// Hides an item. With `until`, it is deleted for good by a tombstone that lasts so long, and its
  /// tenant's `kUnstored` items are too.
  void drop(const Key& key, std::optional<int64_t> until = std::nullopt);
  /// Brings the shelf of `newest` within its quota, and never evicts `newest`.
  void make_room(const Key& newest, int64_t now);
  /// Drops up to `most` items that expire by `time`, and the tombstones that do. Returns how many.
  size_t purge(int64_t time, size_t most);
  /// Makes an item's row and copy agree, outside a transaction. Returns the item.
  std::optional<Item> mend(const Key& key);

  // The changes that a fleet has yet to hear of. They are noted once the store has joined one.
  void mark_unsent(const Key& key);
  void mark_all_unsent();
  /// The number of the item's latest unsent change, or 0.
  int64_t unsent(const Key& key);
  std::vector<Numbered> first_unsent(size_t most);
  void mark_sent(const Numbered& change);

  std::vector<Numbered> deletions_after(int64_t number, size_t most);
  /// The number of the last deletion that has been erased in all these places.
  int64_t erased(std::span<const std::string> places);
  void mark_erased(std::span<const std::string> places, int64_t number);
  /// Gives new numbers to the tombstones that last beyond `time`, so that they are erased again.
  void repeat_deletions(int64_t time);

  void add_user(const Key& handle, const std::string& response);
  std::vector<std::string> users(const Key& handle);

  Database& database() { return database_; }

 private:
  std::optional<Item> read_row(const Key& key);
  void write_row(const Item& item);
  void drop_one(const Key& key, std::optional<int64_t> until);
  void collect(const Key& key);

  Database& database_;
  const Copies& copies_;
};

}  // namespace reprise::store
