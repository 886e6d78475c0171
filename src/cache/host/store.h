#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>

#include "cache/host/slabs.h"
#include "cache/prefix_cache.h"

namespace reprise::host {

/// Copies of a device's pages and checkpoints, in a `PrefixCache` of their own, which evicts, pins
/// and erases them as any other does. Safe to use from any thread, but only one may `store` and
/// `erase`. Its lock is never held while it copies.
class Store {
 public:
  Store(const Geometry& geometry, size_t capacity_pages, std::shared_ptr<const PageStore> device);

  /// Copies what it lacks and has room for. Returns the deposit for the slower tiers, whose items
  /// are lent from here wherever it has them.
  Deposit store(const Deposit& deposit);
  void erase(std::span<const Owner> owners);
  void pin(const Pin& pin);

  /// Destroying the answer's hold takes the lock.
  Found look_up(const Query& query);
  /// Nothing if it would have to wait for another thread.
  std::optional<Found> try_look_up(const Query& query);
  /// False if the target was recalled, or its device has failed.
  bool read(const Address& address, Loan& target) const;

  PageList list(std::string_view suffix, size_t most) const;
  TierLoad load() const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Lease = PrefixCache::Lease;

  struct Hold;

  void store_pages(Lock& lock, Lease& lease, const Deposit& deposit, size_t stored_tokens);
  Checkpoint* store_checkpoint(Lock& lock, Lease& lease, TokenSpan tokens,
                               const Deposit::Item& item);
  bool copy_in(Loan& source, PageTable pages) const;
  void grow();
  Found find(const Query& query);
  std::shared_ptr<Loan> lend(PageNode& page);
  std::shared_ptr<Loan> lend(Checkpoint& checkpoint);

  std::shared_ptr<Slabs> slabs_;
  mutable std::mutex mutex_;
  PrefixCache cache_;
};

}  // namespace reprise::host
