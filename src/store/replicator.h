#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <span>

#include "base/periodic.h"
#include "store/local_store.h"
#include "store/remote_store.h"

namespace reprise::store {

/// Keeps a worker's store and Valkey in step. Of two states of an item, a deletion wins, and else
/// the newer; so the order in which workers act does not matter, and whatever Valkey loses comes
/// back from their copies. A worker fetches an item when it needs it, and hears of every deletion
/// at once. Safe to use from any thread. The local store's failures throw Error.
class Replicator {
 public:
  /// `local` and `valkey` outlive this.
  Replicator(LocalStore& local, remote::Valkey& valkey, std::function<int64_t()> now,
             std::span<const std::string> tenants);

  Shelf in_full(Shelf shelf) const { return remote_.in_full(std::move(shelf)); }

  /// Takes in the fleet's deletions. If Valkey has just lost its data, this waits the moment in
  /// which other workers restore theirs.
  void catch_up();
  /// Exchanges these items with Valkey if it can. What is left unsent follows in the background.
  void sync(std::span<const Key> keys);
  void sync(const Shelf& shelf);

  // The calls below throw RequestError, for a client to try again.

  /// Tells the fleet of a deletion, before it is made here.
  void announce_deletion(const Key& key);
  /// For an item that is not here: throws unless no other worker can have it.
  void confirm_absence(const Key& key);
  /// For an item that is here: throws if it may have been deleted while this worker was not
  /// running.
  void confirm_presence(const Key& key);

 private:
  template <class Work>
  bool attempt(Work work);
  std::chrono::milliseconds pull_deletions();
  void join(bool has_lost_data);
  void reconcile(std::span<const Key> keys);
  void reconcile(const Key& key, RemoteStore::State shared);
  void fetch(Item item);
  void renew_chain(const Key& key);
  std::chrono::milliseconds step();

  LocalStore& local_;
  RemoteStore remote_;
  std::function<int64_t()> now_;
  std::atomic<bool> has_caught_up_ = false;  // Since this process started.
  std::atomic<bool> has_failed_ = false;     // Since the fleet was last told of a backlog.
  bool has_warned_ = false;
  Periodic thread_{[this] { return step(); }};
};

}  // namespace reprise::store
