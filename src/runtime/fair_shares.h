#pragma once

#include <cstddef>
#include <list>
#include <span>
#include <vector>

#include "runtime/running_set.h"
#include "runtime/waiting_queue.h"

namespace reprise {

/// What each tenant holds at one moment, and from that who is admitted next and who is preempted.
///
/// This is dominant resource fairness: a tenant's share is its fraction of the slots or of the
/// memory, whichever is larger. Where requests cannot run side by side, their tenants take turns.
/// A tenant always loses its newest task first, and its last one only once in a turn, so all of
/// them make progress.
class FairShares {
 public:
  /// A turn, in steps that compute something new. It is also the least wait for one.
  static constexpr size_t kTurnSteps = 64;

  /// A waiting task's claim to a slot and memory.
  struct Claim {
    const TenantQueue* tenant = nullptr;
    /// Its tenant's share, were the task admitted.
    double share = 0;
    /// `share` is no more than an equal share.
    bool is_within_share = false;
    /// Its tenant holds nothing, and has waited long enough for a turn.
    bool is_overdue = false;
  };

  /// `blocked` are the claims that have been refused in this step, one for a tenant at most.
  explicit FairShares(const RunningSet& running, std::span<const Claim> blocked = {});

  /// The turn of a task that first has to compute `lost_tokens` again.
  static size_t turn_steps(size_t lost_tokens);

  /// Of the tenants that are not blocked, the first with the least share. Null if there is none.
  const TenantQueue* next_in(const std::list<TenantQueue*>& line) const;

  Claim claim_of(const ScheduledTask& task, const PrefixCache::Match& match, size_t tenants_in_line,
                 Work now) const;

  bool may_pass_blocked(const Claim& claim) const;

  /// The task to preempt for `claim`, or null if it has to wait.
  ScheduledTask* victim_for(const Claim& claim) const;
  /// The task to preempt when replies have outgrown the memory.
  ScheduledTask& victim_of_growth() const;

 private:
  struct Holding {
    const TenantQueue* tenant = nullptr;
    size_t slots = 0;
    double memory = 0;
    ScheduledTask* newest = nullptr;
  };

  Holding holding_of(const TenantQueue* tenant) const;
  double share(size_t slots, double memory) const;
  static bool must_yield(double share, const Claim& claim);
  static bool is_protected(const Holding& holding, bool for_a_turn);

  const RunningSet& running_;
  std::span<const Claim> blocked_;
  std::vector<Holding> holdings_;
};

}  // namespace reprise
