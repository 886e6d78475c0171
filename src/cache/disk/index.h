#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/owner.h"
#include "base/sqlite.h"
#include "cache/demand.h"
#include "cache/disk/folder.h"
#include "cache/disk/settings.h"
#include "cache/names.h"
#include "cache/page_list.h"

namespace reprise::disk {

/// A name's first eight bytes, by which the index knows it.
using Key = int64_t;

inline Key key_of(const Name& name) {
  Key key = 0;
  std::memcpy(&key, name.data(), sizeof key);
  return key;
}

/// A page or a checkpoint, as the index has it.
struct Entry {
  int64_t id = 0;
  Key key = 0;
  /// The last whole page before it, or the root.
  Key parent = 0;
  Key root = 0;
  bool checkpoint = false;
  /// The tokens that follow the parent.
  Tokens tokens;
  size_t footprint = 0;
  /// The cost of computing the entry again, for each byte that it takes.
  double cost = 0;
  PageUse mark;
  Owner owner = Owner::kListed;
};

/// What one model has stored in one namespace.
struct Listing {
  std::string model;
  std::string engine;
  std::string cache_namespace;
  int64_t last_used = 0;
  size_t pages = 0;
  size_t checkpoints = 0;
  size_t tokens = 0;
  size_t bytes = 0;
};

/// The tree of entries on disk, with what eviction needs to know of them. It is opened anew for
/// each task, so that it may be replaced in between, and is never trusted: an entry's file proves
/// its own name.
class Index {
 public:
  /// Empty if the folder has no index yet.
  static std::optional<Index> read(const Folder& folder);
  /// For the holder of the folder's lock. Changes count only once they are committed. Throws
  /// DatabaseDamaged if there are entries with no index.
  static Index write(const Folder& folder);
  void commit(uint64_t clock);

  std::optional<Entry> find(Key key);
  /// The page after `parent` that shares most with `tokens`.
  std::optional<Entry> closest_page(Key parent, TokenSpan tokens);
  /// The longest page or checkpoint after `parent` whose tokens begin `tokens`.
  std::optional<Entry> longest_prefix(Key parent, bool checkpoint, TokenSpan tokens);
  std::vector<Entry> checkpoints_after(Key parent);
  bool has_pages_after(Key parent, int64_t except_id = 0);
  std::vector<Owner> deletable_owners();
  /// All that a deletable owner has.
  std::vector<Entry> owned_by(Owner owner);
  /// Of the owners of the pages after `parent`, the one with the strongest claim.
  std::optional<Owner> heir_after(Key parent);
  std::vector<Listing> list();
  /// As `PrefixCache::list`.
  PageList list(const Settings& settings, std::string_view suffix, size_t most);

  uint64_t clock() const { return clock_; }
  /// What the folder can take of the disk while this transaction lasts.
  size_t footprint();
  /// Reads the whole index. Throws DatabaseDamaged.
  void check();

  /// Sets the entry's id.
  void add(Entry& entry);
  /// The entry's descendants stay, and are found again once it is added again.
  void remove(const Entry& entry);
  void set_mark(const Entry& entry);
  void set_owner(Entry& entry, Owner owner);
  void label(Key root, const Settings& settings, const std::string& cache_namespace,
             int64_t unix_now);
  /// Whether there are pages under the model's name, and none that it could use.
  bool has_only_others(const Settings& settings);

  /// Of the entries of each kind that no page follows, the one that was used longest ago, or last.
  std::vector<Entry> candidates(bool newest, const std::unordered_set<int64_t>& except);

  /// Returns the marks of the ghosts that are forgotten to make room.
  std::vector<PageUse> add_ghost(const Entry& entry);
  std::optional<PageUse> take_ghost(Key key);

  /// A pin ends `tail` after `parent`.
  void pin(const std::string& id, Key root, Key parent, TokenSpan tail, int64_t until,
           size_t bytes);
  void unpin(const std::string& id);
  void expire_pins(int64_t unix_now);
  /// Drops the largest pins until the rest take no more than `bytes`. Returns whether any went.
  bool limit_pins(size_t bytes);
  /// If a pin needs the entry and no other would do, it is no candidate until the pins change.
  bool set_aside_if_pinned(const Entry& entry);

 private:
  explicit Index(Database database);

  std::optional<Entry> at_or_before(Key parent, bool checkpoint, TokenSpan tokens);

  Database database_;
  uint64_t clock_ = 0;
  size_t entries_ = 0;
  size_t bytes_ = 0;
};

}  // namespace reprise::disk
