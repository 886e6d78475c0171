#pragma once

#include <cstddef>
#include <list>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/engine.h"
#include "runtime/job.h"
#include "runtime/task.h"

namespace reprise {

/// Continuous batching over one engine and one cache. It has no thread of its own: its owner calls
/// `step` until it is idle.
class Scheduler {
 public:
  /// How many later jobs may start before a waiting one, for having more of their prompt cached.
  static constexpr size_t kMaxOvertakes = 8;

  /// Where the engine computes, in its context or on the cache's pages, there must be room for
  /// `context` tokens, so that any one job can finish. `draft_tokens` is as in `Budget`, and counts
  /// only for an engine without a context, whose logits do not depend on the batch.
  Scheduler(Engine& engine, PrefixCache& cache, size_t context, size_t draft_tokens = 0);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// Cancels the jobs that remain.
  ~Scheduler();

  void add(Job job);
  bool idle() const { return waiting_.empty() && running_.empty() && ahead_.empty(); }

  size_t waiting() const { return waiting_.size(); }
  size_t running() const { return running_.size(); }
  /// Of both.
  size_t tokens() const;

  /// Runs the engine once, on a token of each decoding job and a chunk of prefill. False if there
  /// was nothing to compute, as when all jobs wait for the disk.
  bool step();

 private:
  struct Entry {
    const void* request = nullptr;
    Task task;
    size_t arrival = 0;
    size_t overtakes = 0;
    size_t awaited = 0;  // The nearest position at which it, or one that waits for it, can go on.
    size_t chunk = 0;    // Its tokens in this step.
  };
  using Entries = std::list<Entry>;

  void retire();
  void put_aside();
  void work_ahead();
  bool has_room(const Task* joining = nullptr, const PrefixCache::Match& match = {}) const;
  void make_room();
  void admit();
  size_t places_taken(const void* request = nullptr) const;
  bool awaits_prefix(const Task& task, size_t cached);
  void share_tokens();
  void share_drafts();
  bool compute();

  Engine& engine_;
  PrefixCache& cache_;
  size_t context_;
  size_t draft_tokens_;
  size_t arrivals_ = 0;
  Entries waiting_;  // In order of arrival. One that is restoring has a place and room.
  Entries running_;  // In order of starting.
  Entries ahead_;    // The newest last. One that is in the other two lists is alone there.
  std::vector<float> logits_;
};

}  // namespace reprise
