#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/clock.h"
#include "store/local_store.h"
#include "store/replicator.h"

namespace reprise::store {

/// Tenants' data: handles, stored responses, and the turns that clients do not see. With Valkey,
/// they are those of a whole fleet. Any thread and any number of servers may use one folder.
/// Failures throw Error, and RequestError where a fleet cannot tell the answer yet.
class Store {
 public:
  /// With an empty path the store lives in memory. `valkey` may be null, and outlives this. `now`
  /// gives Unix seconds. `tenants` are the names of those that an earlier release may have served.
  explicit Store(const std::filesystem::path& cache_folder, remote::Valkey* valkey = nullptr,
                 std::function<int64_t()> now = unix_seconds,
                 std::span<const std::string> tenants = {});

  /// A check before an item is added, which refuses by throwing. It is shown the shelf's other
  /// items, without their bodies. They cannot change meanwhile.
  using Admit = std::function<void(std::span<const Item> others)>;
  /// The item's parent, if it has one, must still be here.
  void add(const Item& item, const Admit& admit = nullptr);
  /// None if the item has expired or was deleted.
  std::optional<Item> find(const Key& key);
  /// The bodies of a conversation, from its first item to the one with this key.
  std::optional<std::vector<Json>> history(const Key& key);
  /// The shelf's items without their bodies, in the order of their arrival here.
  std::vector<Item> list(const Shelf& shelf);
  std::optional<Item> set_expiry(const Key& key, int64_t expires);
  /// Deletes an item, and returns whether there was one. An item that has expired is deleted too,
  /// but does not count. Its body stays for as long as a later item continues it.
  bool remove(const Key& key);

  /// Adds a `kUnstored` item for a request that was to continue `parent`, or none if that is empty.
  void add_unstored(const Key& key, const std::string& parent);
  /// Notes that the response with this id has the handle's text in its prompt.
  void add_user(const Key& handle, const std::string& response);

  /// The owners of the tenant's handles and responses here that have not expired.
  std::unordered_set<Owner> live_owners(const std::string& tenant);
  /// Those of `owners` whose handle or response is no longer here, or never came.
  std::vector<Owner> orphans(std::vector<Owner> owners);

  // Dependent items go with the last of their holders.

  /// Adds a dependent item, unless its key has one already.
  void add_held(const Key& key, const Json& body, Owner holder);
  /// Returns a dependent item's body, renews it, and holds it for `holder` too. The item must be
  /// here, or have been prefetched.
  std::optional<Json> use(const Key& key, std::optional<Owner> holder);
  /// Ends the holds of `owner_for` this key's id, whose item another server has deleted.
  void release(const Key& holder);
  void prefetch(std::span<const Key> keys);

  /// `count` and `clear` span all tenants.
  size_t count(Kind kind);
  void clear(Kind kind);

  /// Takes in what other workers have deleted.
  void catch_up();
  /// Hands `erase` the deletions that it has not had, whoever has made them. If it throws, or the
  /// process ends first, it gets them again. `places` name where it erases, and are the same in
  /// each call. It also gets the deletions that a server without one of them has had.
  void drain_deletions(std::span<const std::string> places,
                       const std::function<void(std::span<const Deletion>)>& erase);

  /// Counts `elapsed` time of running, and from time to time frees what had expired by every
  /// reading of the clock since the last time. So a clock that is wrong for hours destroys nothing.
  void sweep(std::chrono::seconds elapsed);
  static constexpr std::chrono::hours kSweepInterval{6};

 private:
  void refresh(const Key& key);
  bool confirm(const Key& key, bool is_here);
  void sync(const Key& key);
  std::chrono::milliseconds tend();

  std::function<int64_t()> now_;
  LocalStore local_;
  std::optional<Replicator> replicator_;

  std::mutex drain_mutex_;
  int64_t drained_ = 0;
  size_t drained_opening_ = 0;

  Clock::time_point tended_ = Clock::now();
  Periodic thread_{[this] { return tend(); }};
};

}  // namespace reprise::store
