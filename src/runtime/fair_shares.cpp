#include "runtime/fair_shares.h"

#include <algorithm>

namespace reprise {

FairShares::FairShares(const RunningSet& running, std::span<const Claim> blocked)
    : running_(running), blocked_(blocked) {
  for (ScheduledTask* task : running.tasks()) {
    auto holding = std::ranges::find(holdings_, task->tenant, &Holding::tenant);
    if (holding == holdings_.end()) holding = holdings_.insert(holding, {task->tenant});
    ++holding->slots;
    holding->memory += running.memory_held(*task);
    holding->newest = task;
  }
}

// On a CPU, about this many prompt tokens take as long as a decoding step. So a turn lasts at least
// as long as what its preemption has cost.
size_t FairShares::turn_steps(size_t lost_tokens) {
  constexpr size_t kTokensPerStep = 8;
  return kTurnSteps + (lost_tokens / kTokensPerStep);
}

// No more tenants hold anything than there are slots, so this ends early in a long line.
const TenantQueue* FairShares::next_in(const std::list<TenantQueue*>& line) const {
  const TenantQueue* next = nullptr;
  double least = 0;
  for (const TenantQueue* tenant : line) {
    if (std::ranges::find(blocked_, tenant, &Claim::tenant) != blocked_.end()) continue;
    const Holding held = holding_of(tenant);
    if (held.slots == 0) return tenant;
    if (const double own = share(held.slots, held.memory); next == nullptr || own < least) {
      next = tenant;
      least = own;
    }
  }
  return next;
}

FairShares::Claim FairShares::claim_of(const ScheduledTask& task, const PrefixCache::Match& match,
                                       size_t tenants_in_line, Work now) const {
  const Holding held = holding_of(task.tenant);
  size_t contenders = holdings_.size() + (held.slots == 0 ? 1 : 0);
  for (const Claim& other : blocked_) contenders += holding_of(other.tenant).slots == 0 ? 1 : 0;

  Claim claim{task.tenant,
              share(held.slots + 1, held.memory + running_.memory_wanted(task, match))};
  claim.is_within_share = claim.share <= 1 / static_cast<double>(contenders);
  // What a task computes evicts as much of its victims. If each tenant that holds nothing waits for
  // twice that, times their number, their turns together add about half to the engine's work.
  size_t without_slots = tenants_in_line;
  for (const Holding& holding : holdings_)
    without_slots -= holding.tenant->by_arrival.empty() ? 0 : 1;
  const size_t uncached = task.task->tokens().size() - match.tokens;
  const Work since = task.tenant->since;
  claim.is_overdue = held.slots == 0 && now.steps - since.steps >= kTurnSteps &&
                     now.tokens - since.tokens >= 2 * uncached * without_slots;
  return claim;
}

// A task must not pass only to be preempted for the one that it passed.
bool FairShares::may_pass_blocked(const Claim& claim) const {
  return claim.is_overdue || std::ranges::all_of(blocked_, [&](const Claim& other) {
           return claim.is_within_share && !must_yield(claim.share, other);
         });
}

ScheduledTask* FairShares::victim_for(const Claim& claim) const {
  const auto scarce_part = [&](const Holding& holding) {
    return running_.has_free_slot() ? holding.memory : static_cast<double>(holding.slots);
  };
  const Holding* victim = nullptr;
  for (const Holding& holding : holdings_) {
    if (holding.tenant == claim.tenant) continue;
    const bool has_too_much = must_yield(share(holding.slots, holding.memory), claim);
    if (!(has_too_much || claim.is_overdue) || is_protected(holding, !has_too_much)) continue;
    if (victim == nullptr || scarce_part(holding) > scarce_part(*victim)) victim = &holding;
  }
  return victim != nullptr ? victim->newest : nullptr;
}

ScheduledTask& FairShares::victim_of_growth() const {
  const Holding* victim = nullptr;
  for (const Holding& holding : holdings_) {
    if (is_protected(holding, false)) continue;
    if (victim == nullptr || holding.memory >= victim->memory) victim = &holding;
  }
  return victim != nullptr ? *victim->newest : *running_.tasks().back();
}

FairShares::Holding FairShares::holding_of(const TenantQueue* tenant) const {
  const auto holding = std::ranges::find(holdings_, tenant, &Holding::tenant);
  return holding != holdings_.end() ? *holding : Holding();
}

double FairShares::share(size_t slots, double memory) const {
  return std::max(static_cast<double>(slots) / static_cast<double>(running_.slots()), memory);
}

// Whether a tenant with `share` has to give way to `claim` at once.
bool FairShares::must_yield(double share, const Claim& claim) {
  // Shares that differ by less are evened out as requests end, which costs nothing.
  constexpr double kMargin = 1.25;
  return claim.is_within_share && share >= kMargin * claim.share;
}

// Whether the tenant is down to one task, whose turn must not be cut short. A task that is too
// large may lose its first turn, so that a short request need not wait for it.
bool FairShares::is_protected(const Holding& holding, bool for_a_turn) {
  const ScheduledTask& task = *holding.newest;
  return holding.slots == 1 && task.turn_steps > 0 && (for_a_turn || task.was_preempted);
}

}  // namespace reprise
