#pragma once

#include <cstddef>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/engine.h"
#include "runtime/scheduled_task.h"

namespace reprise {

/// The engine's slots and memory, and the active tasks that hold them. Memory is the cache's pages,
/// or the cells of an engine's own context.
///
/// From its admission on, a task has a reservation for all the tokens that it knows of, whether it
/// will restore, move or compute them, and for a checkpoint. Reservations are derived from the
/// tasks, so they cannot drift. Only a sampled token adds to one, so a step that begins with
/// `is_overcommitted` false cannot run out of memory.
class RunningSet {
 public:
  /// No sequence may be running yet.
  RunningSet(const Engine& engine, const PrefixCache& cache);

  /// In order of admission.
  const std::vector<ScheduledTask*>& tasks() const { return tasks_; }
  size_t slots() const { return engine_.info().max_sequences; }
  bool has_free_slot() const { return tasks_.size() < slots(); }

  bool is_overcommitted() const;
  /// Whether the memory allows `task` to go on from `match` beside the other active tasks.
  bool fits(const ScheduledTask& task, const PrefixCache::Match& match) const;

  /// `task` must fit, and be active already or find a free slot.
  void reserve(ScheduledTask& task, const PrefixCache::Match& match);
  void release(const ScheduledTask& task) { std::erase(tasks_, &task); }

  /// The fraction of the memory that an active task holds or has reserved. A prefix that several
  /// share is divided among them.
  double memory_held(const ScheduledTask& task) const;
  /// The fraction that a waiting task would add.
  double memory_wanted(const ScheduledTask& task, const PrefixCache::Match& match) const;

 private:
  size_t pages_for(size_t tokens, size_t computed) const;
  // The amounts below are in pages, or in cells for an engine with a context.
  size_t reserved(const ScheduledTask& task) const;
  size_t wanted(const ScheduledTask& task, const PrefixCache::Match& match) const;
  bool has_memory(size_t needed, size_t tasks, size_t pinned_pages) const;
  size_t shared_cells(const ScheduledTask& task, const PrefixCache::Match& match) const;

  const Engine& engine_;
  const PrefixCache& cache_;
  bool counts_cells_;
  size_t capacity_;
  std::vector<ScheduledTask*> tasks_;
};

}  // namespace reprise
