#pragma once

#include <cstddef>
#include <list>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/engine.h"
#include "runtime/job.h"

namespace reprise {

/// Continuous batching over one engine and one cache. It has no thread of its own: its owner calls
/// `step` until it is idle.
class Scheduler {
 public:
  /// How many later jobs may start before a waiting one, for having more of their prompt cached.
  static constexpr size_t kMaxOvertakes = 8;
  /// Prefill tokens in a step while other jobs are streaming, which bounds the gap between tokens.
  static constexpr size_t kPrefillBesideDecode = 64;

  /// The cache must have room for `context` tokens, so that any one job can finish.
  Scheduler(Engine& engine, PrefixCache& cache, size_t context);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// Cancels the jobs that remain.
  ~Scheduler();

  void add(Job job);
  bool idle() const { return waiting_.empty() && running_.empty(); }

  /// Runs the engine once, on a token of each decoding job and a chunk of prefill.
  void step();

 private:
  struct Task;
  using Tasks = std::list<Task>;

  void drop_cancelled();
  void make_room();
  void admit();
  bool awaits_prefix(const Task& task, size_t cached);
  void start(Tasks::iterator task);
  void share_tokens();
  void compute();
  void advance(Task& task, std::span<float> logits);
  void end_tasks();
  size_t promised_pages() const;

  Engine& engine_;
  PrefixCache& cache_;
  size_t context_;
  size_t arrivals_ = 0;
  Tasks waiting_;  // In order of arrival.
  Tasks running_;  // In order of starting.
  std::vector<float> logits_;
};

}  // namespace reprise
