#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/engine.h"
#include "runtime/fair_shares.h"
#include "runtime/job.h"
#include "runtime/running_set.h"
#include "runtime/scheduled_task.h"
#include "runtime/waiting_queue.h"

namespace reprise {

/// Continuous batching over one engine and one cache. It has no thread of its own: its owner calls
/// `step` until it is idle.
///
/// It moves tasks between the `WaitingQueue` and the `RunningSet`, as `FairShares` decides, and
/// steps the running ones. A failure in one task's work ends that task alone.
class Scheduler {
 public:
  /// Where the engine computes, in its context or on the cache's pages, there must be room for
  /// `context` tokens, so that any one job can finish. `speculator` must outlive it.
  Scheduler(Engine& engine, PrefixCache& cache, size_t context, draft::Speculator& speculator);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// Cancels the jobs that remain.
  ~Scheduler();

  void add(Job job);
  bool idle() const { return tasks_.empty(); }

  /// Runs the engine on a token of each decoding job and a chunk of prefill. False if nothing could
  /// be done, as when all jobs wait for a tier. Its cost does not grow with the queue.
  bool step();

  size_t waiting() const { return queue_.size(); }
  /// The jobs that have a slot, those that are still restoring too.
  size_t running() const { return running_.tasks().size(); }
  /// Prompt and generated tokens of all waiting and running jobs.
  size_t tokens() const;
  /// As `WaitingQueue::take_changes`.
  std::map<std::string, ptrdiff_t> take_queue_changes() { return queue_.take_changes(); }

 private:
  using Match = PrefixCache::Match;

  void retire_cancelled();
  void retire(ScheduledTask& task);
  template <class Action>
  bool attempt(ScheduledTask& task, const Action& action);

  void preempt_if_needed();
  void preempt(ScheduledTask& task);
  void requeue(ScheduledTask& task);
  void advance_restores();
  void advance_restore(ScheduledTask& task);
  bool admit();
  bool defer(ScheduledTask& task, const Match& match);
  std::pair<ScheduledTask*, size_t> find_leader(const ScheduledTask& task, size_t cached);
  bool preempt_for(const ScheduledTask& task, const FairShares::Claim& claim, Match& match);
  bool fits(const ScheduledTask& task, const Match& match) const;
  void activate(ScheduledTask& task, const Match& match);
  void start_background();

  bool compute();
  void run_batch(const std::vector<ScheduledTask*>& batch);
  void draw_tokens(const std::vector<ScheduledTask*>& batch, std::span<const Slice> slices);
  void isolate(const std::vector<ScheduledTask*>& batch, const char* error);
  void note_progress(ScheduledTask& task);

  Engine& engine_;
  PrefixCache& cache_;
  size_t context_;
  draft::Speculator& speculator_;

  // Listeners report here, from any thread, so that no step has to ask each of them.
  std::mutex cancelled_mutex_;
  std::vector<uint64_t> cancelled_;

  bool awaits_drain_ = false;
  uint64_t arrivals_ = 0;
  std::map<uint64_t, ScheduledTask> tasks_;  // By arrival.
  Work work_;
  WaitingQueue queue_;
  RunningSet running_;
  std::deque<ScheduledTask*> background_;  // Waiting background tasks, the newest last.
};

}  // namespace reprise
