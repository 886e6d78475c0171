#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>

#include "cache/prefix_cache.h"
#include "runtime/scheduled_task.h"

namespace reprise {

/// The engine's work so far. Waiting is measured in it, so that no decision depends on a clock.
struct Work {
  size_t steps = 0;
  /// Computed tokens. Recomputed ones do not count, or one preemption would lead to the next.
  size_t tokens = 0;
};

/// One tenant's part of the queue. It lasts while the tenant has a job, waiting or active.
struct TenantQueue {
  struct ByRank {
    bool operator()(const ScheduledTask* a, const ScheduledTask* b) const {
      return a->rank != b->rank ? a->rank > b->rank : a->arrival < b->arrival;
    }
  };

  std::string name;
  size_t jobs = 0;
  /// The tenant's ready tasks, in two orders.
  std::map<uint64_t, ScheduledTask*> by_arrival;
  std::set<ScheduledTask*, ByRank> by_rank;
  /// The highest arrivals among its tasks that were admitted, `kMaxOvertakes` at most.
  std::set<uint64_t> overtakers;
  /// While it has ready tasks: its place in `WaitingQueue::line`, and when it took that place.
  std::list<TenantQueue*>::iterator place;
  Work since;
};

/// The tasks that have no slot, and the order in which each tenant's get one: the longest cached
/// prefix first, unless the oldest has been overtaken too often.
///
/// No call walks the queue. A task's rank is remembered, and one that cannot start before some
/// event is set aside until that event.
class WaitingQueue {
 public:
  /// How many later jobs may start before a waiting one, for having more of their prompt cached.
  static constexpr size_t kMaxOvertakes = 8;

  /// Of one request, at most `request_slots` jobs are active or in line at a time.
  WaitingQueue(const PrefixCache& cache, const Work& work, size_t request_slots)
      : cache_(cache), work_(work), request_slots_(request_slots) {}

  size_t size() const { return size_; }
  /// Prompt and generated tokens of the waiting tasks.
  size_t tokens() const { return tokens_; }
  /// For each tenant, by how much its waiting tasks have become more or fewer since the last call.
  /// `add` is left out, since its caller knows of it.
  std::map<std::string, ptrdiff_t> take_changes() { return std::exchange(changes_, {}); }

  /// The tenants that have ready tasks. One goes to the back when it gains or loses a slot.
  const std::list<TenantQueue*>& line() const { return line_; }
  /// The next task of a tenant that is in line.
  static ScheduledTask& next_of(const TenantQueue& tenant);

  void add(ScheduledTask& task, const std::string& tenant);
  /// The ready `task` becomes active.
  void take(ScheduledTask& task);
  /// The active `task` waits again.
  void put_back(ScheduledTask& task);
  /// `task` has ended, in whatever state.
  void remove(ScheduledTask& task);

  /// Sets the ready `task` aside until the active `leader` has reached `position` or lost its slot.
  void follow(ScheduledTask& task, ScheduledTask& leader, size_t position);
  /// Makes ready those that wait for `leader` to reach no more than `position`.
  void wake_followers(ScheduledTask& leader, size_t position);

  /// Corrects the rank of a ready task.
  static void set_rank(ScheduledTask& task, size_t cached_tokens);
  /// Looks up a few ready tasks in the cache again, each in its turn.
  void refresh_ranks();

 private:
  struct RequestJobs {
    size_t unblocked = 0;
    std::map<uint64_t, ScheduledTask*> held_back;  // By arrival.
  };

  size_t cached_tokens(const ScheduledTask& task) const;
  void make_ready(ScheduledTask& task, size_t rank);
  void remove_from_ready(ScheduledTask& task);
  void leave_slot(ScheduledTask& task);
  void leave_request(const ScheduledTask& task);
  void send_to_back(TenantQueue& tenant);
  void subtract_waiting(const ScheduledTask& task);

  const PrefixCache& cache_;
  const Work& work_;
  size_t request_slots_;
  std::unordered_map<std::string, TenantQueue> tenants_;
  std::unordered_map<const void*, RequestJobs> requests_;
  std::list<TenantQueue*> line_;
  std::map<uint64_t, ScheduledTask*> ready_;  // Of all tenants, by arrival.
  uint64_t last_refreshed_ = 0;
  size_t size_ = 0;
  size_t tokens_ = 0;
  std::map<std::string, ptrdiff_t> changes_;
};

}  // namespace reprise
