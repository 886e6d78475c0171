#pragma once

#include <cstddef>
#include <future>
#include <memory>
#include <vector>

#include "base/clock.h"
#include "cache/prefix_cache.h"

namespace reprise {

/// Brings into the pool what a tier has of a prefix beyond the pool's match. It runs on the cache's
/// thread and never waits. Nothing is committed unless it was read whole, and it may be dropped at
/// any time.
class Restore {
 public:
  /// What `prefix` views must outlive this.
  Restore(PrefixCache& cache, Tier& tier, Prefix prefix, Owner owner = Owner::kListed);
  Restore(const Restore&) = delete;
  Restore& operator=(const Restore&) = delete;
  ~Restore() { recall(); }

  /// Goes as far as the tier's answers allow. True once there is no more to be had.
  bool advance();

  /// The restore's hold on the prefix. It takes no more pages than the prefix and one checkpoint
  /// need.
  const PrefixCache::Lease& lease() const { return *lease_; }
  /// The longest prefix that had pages in the tier or in the pool.
  size_t matched() const { return matched_; }

 private:
  void look_up(size_t limit);
  void await_room();
  bool start_reading();
  bool finish_reading(const std::vector<bool>& whole);
  bool try_again(size_t limit);
  void recall();

  PrefixCache& cache_;
  Tier& tier_;
  Prefix prefix_;
  Owner owner_;
  std::unique_ptr<PrefixCache::Lease> lease_;
  size_t resumable_ = 0;  // The pool's match before this attempt.
  size_t matched_ = 0;
  size_t attempts_ = 0;
  Clock::time_point deadline_;
  std::future<Found> lookup_;
  Found found_;
  std::future<void> draining_;
  std::vector<std::shared_ptr<Loan>> targets_;
  std::future<std::vector<bool>> reading_;
};

}  // namespace reprise
