#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>

#include "runtime/draft/speculator.h"
#include "runtime/task.h"

namespace reprise {

struct TenantQueue;

/// A task with its scheduling state. `WaitingQueue` and `RunningSet` point to it, so it never
/// moves.
struct ScheduledTask {
  enum class State : uint8_t {
    kReady,       ///< It waits for a slot and for memory.
    kFollowing,   ///< It waits for `leader` to compute or restore a prefix that they share.
    kHeldBack,    ///< It waits for another job of its request to end.
    kActive,      ///< It has a slot and memory, and is restoring or running.
    kBackground,  ///< It waits for an idle engine, and is not in the queue.
  };
  /// The tasks that wait for this one, by the position that each waits for.
  using Followers = std::multimap<size_t, ScheduledTask*>;

  uint64_t arrival = 0;
  const void* request = nullptr;
  std::unique_ptr<Task> task;
  State state = State::kBackground;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;

  // Kept by `WaitingQueue`.

  /// Null for a background task.
  TenantQueue* tenant = nullptr;
  /// The length of the cached prefix at its last lookup.
  size_t rank = 0;
  ScheduledTask* leader = nullptr;
  Followers::iterator follower_entry;
  Followers followers;

  // Kept by `RunningSet`.

  /// The length of the cached prefix at admission.
  size_t cached_tokens = 0;
  /// The tokens of an engine's own context that it shared with other sequences at its admission.
  size_t shared_cells = 0;

  // Kept by `Scheduler`.

  /// How many tokens the task computes in this step.
  size_t chunk = 0;
  /// The most tokens that the task has ever had computed. Recomputing those is not progress.
  size_t furthest = 0;
  /// The steps of progress that remain of its turn. See `FairShares`.
  size_t turn_steps = 0;
  /// Set whether the task was computing or restoring.
  bool was_preempted = false;
  /// The task's length when its batch failed. It is stepped alone until that much is computed.
  size_t isolated_until = 0;
  /// Null except while it decodes.
  std::unique_ptr<draft::ReplyState> drafts;
};

}  // namespace reprise
