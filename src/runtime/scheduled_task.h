#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>

#include "runtime/task.h"

namespace reprise {

struct TenantQueue;

/// A task with what the scheduler knows of it. The queue and the room point to it, so it never
/// moves.
struct ScheduledTask {
  enum class State : uint8_t {
    kReady,      ///< It waits for a slot and for memory.
    kFollowing,  ///< It waits for `leader` to compute or restore a prefix that they share.
    kHeldBack,   ///< It waits for another job of its request to end.
    kActive,     ///< It has a slot and memory, and is restoring or running.
    kAhead,      ///< It waits for an idle engine, and is not in the queue.
  };
  /// By the position that each waits for.
  using Followers = std::multimap<size_t, ScheduledTask*>;

  uint64_t arrival = 0;
  const void* request = nullptr;
  std::unique_ptr<Task> task;
  State state = State::kAhead;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;

  // The queue's.

  /// Null for a task that computes ahead.
  TenantQueue* tenant = nullptr;
  /// The tokens that were cached when that was last looked up.
  size_t rank = 0;
  ScheduledTask* leader = nullptr;
  Followers::iterator place_behind_leader;
  Followers followers;

  // The room's.

  /// Where the pool could resume it at its admission.
  size_t cached_tokens = 0;
  /// The tokens of an engine's own context that it shared with other sequences at its admission.
  size_t shared_cells = 0;

  // The scheduler's.

  /// Its tokens in this step.
  size_t chunk = 0;
  /// The most tokens that it has had computed. After a preemption, those are no progress.
  size_t furthest = 0;
  /// The steps of progress that remain of its turn. See `FairShares`.
  size_t turn_steps = 0;
  /// It has been preempted, whether it was computing or restoring.
  bool has_given_way = false;
  /// A batch failed while it had this many tokens. It is stepped alone until they are computed.
  size_t isolated_until = 0;
};

}  // namespace reprise
