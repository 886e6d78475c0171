#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/owner.h"
#include "cache/remote/valkey.h"
#include "store/item.h"

namespace reprise::store {

/// A fleet's items in Valkey, as docs/formats.md specifies them. Each call waits for Valkey, and
/// throws Unreachable if that is down or refuses. Safe to use from any thread.
class RemoteStore {
 public:
  struct Unreachable : std::exception {};

  /// `valkey` outlives this. `tenants` are the names of those that may have keys of format 1.
  RemoteStore(remote::Valkey& valkey, std::span<const std::string> tenants);

  /// The shelf with all digits of its tenant, which format 1 needs and a stored key lacks.
  Shelf in_full(Shelf shelf) const;

  bool is_up() const { return valkey_.is_up(); }

  struct State {
    std::optional<Item> item;
    bool is_deleted = false;
    /// Only an earlier release has written what is known of the item.
    bool is_format_1 = false;
  };
  /// Each key's state, in one round trip.
  std::vector<State> look_up(std::span<const Key> keys) const;
  std::vector<Owner> holders(const Key& key) const;
  /// The ids on a shelf, with when they expire where that is known.
  std::map<std::string, std::optional<int64_t>> list(const Shelf& shelf) const;

  void write(const Item& item, int64_t now) const;
  void hold(const Key& key, std::span<const Owner> holders) const;
  /// Restarts the items' lifetimes, and returns the keys that are gone.
  std::vector<Key> renew(std::span<const Key> keys) const;
  /// Tells all workers that the item is deleted.
  void announce_deletion(const Key& key) const;
  /// Removes a deleted item, or hides it while it is held, as `Tables::drop` does.
  void drop(const Key& key) const;

  // The log of deletions. A *cursor* is the id of an entry in it.
  struct News {
    /// The log lacks the cursor, so Valkey has lost data since then.
    bool is_lost = false;
    std::vector<Key> deletions;
    std::string cursor;
    bool has_more = false;
    /// For so long, workers may still be bringing back deletions that Valkey has lost.
    std::chrono::milliseconds recovering{0};
  };
  News news_after(const std::string& cursor) const;
  /// Waits a moment, or until there is an entry after the cursor.
  void await_news(const std::string& cursor) const;
  /// Returns a new cursor at the log's end.
  std::string join() const;
  void note_recovery(std::chrono::milliseconds length) const;

  /// Says, for a short time, that a worker has items that Valkey lacks.
  void note_backlog(std::chrono::milliseconds length) const;
  /// Whether any worker has noted a backlog. Also proves that Valkey takes writes.
  bool has_backlog() const;

 private:
  using Commands = std::vector<remote::Valkey::Command>;

  std::vector<remote::Valkey::Reply> ask(const Commands& commands) const;
  std::string format_1_key(std::string_view kind, const Shelf& shelf,
                           const std::string& id = "") const;
  std::string format_1_key(const Key& key) const;
  std::string log(const std::string& entry, Commands then) const;

  remote::Valkey& valkey_;
  std::map<std::string, std::string> full_tenants_;  // By their short form.
};

}  // namespace reprise::store
