#include "runtime/running_set.h"

#include <algorithm>

namespace reprise {
namespace {

size_t computed_by(const ScheduledTask& task) {
  return task.task->restoring() ? task.cached_tokens : task.task->computed();
}

}  // namespace

RunningSet::RunningSet(const Engine& engine, const PrefixCache& cache)
    : engine_(engine),
      cache_(cache),
      counts_cells_(engine.info().has_context),
      capacity_(counts_cells_ ? engine.free_tokens() : cache.capacity_pages()) {}

bool RunningSet::is_overcommitted() const {
  size_t needed = 0;
  for (const ScheduledTask* task : tasks_) needed += reserved(*task);
  return !has_memory(needed, tasks_.size(), 0);
}

bool RunningSet::fits(const ScheduledTask& task, const PrefixCache::Match& match) const {
  size_t needed = wanted(task, match);
  size_t tasks = 1;
  for (const ScheduledTask* other : tasks_) {
    if (other == &task) continue;
    needed += reserved(*other);
    ++tasks;
  }
  return has_memory(needed, tasks, match.pinned_pages);
}

void RunningSet::reserve(ScheduledTask& task, const PrefixCache::Match& match) {
  task.cached_tokens = match.tokens;
  task.shared_cells = shared_cells(task, match);
  if (std::ranges::find(tasks_, &task) == tasks_.end()) tasks_.push_back(&task);
}

double RunningSet::memory_held(const ScheduledTask& task) const {
  const size_t tokens = task.task->tokens().size();
  const PageShape page = cache_.shape();
  const double shared_pages = task.task->shared_pages();
  // An engine may share fewer cells than the cache shares pages.
  const double held =
      counts_cells_
          ? static_cast<double>(tokens) - std::min(static_cast<double>(task.shared_cells),
                                                   shared_pages * static_cast<double>(page.tokens))
          : static_cast<double>(pages_for(tokens, computed_by(task))) - shared_pages;
  return held / static_cast<double>(capacity_);
}

double RunningSet::memory_wanted(const ScheduledTask& task, const PrefixCache::Match& match) const {
  return static_cast<double>(wanted(task, match)) / static_cast<double>(capacity_);
}

// The pages for `tokens`, and for one checkpoint unless the request could then not run at all.
size_t RunningSet::pages_for(size_t tokens, size_t computed) const {
  const Geometry& geometry = cache_.geometry();
  const size_t step = std::min(tokens - computed, engine_.info().max_step_tokens);
  const size_t pages =
      geometry.page.pages_for(tokens) + geometry.checkpoint.window_pages(tokens, step);
  const size_t checkpoint = cache_.reuses() ? geometry.own_pages(tokens) : 0;
  return std::max(pages, std::min(pages + checkpoint, capacity_));
}

// The part of an active task's reservation that it has not yet taken.
size_t RunningSet::reserved(const ScheduledTask& task) const {
  const size_t tokens = task.task->tokens().size();
  if (!counts_cells_) return pages_for(tokens, computed_by(task)) - task.task->leased_pages();
  return tokens - (task.task->restoring() ? task.shared_cells : task.task->computed());
}

size_t RunningSet::wanted(const ScheduledTask& task, const PrefixCache::Match& match) const {
  const size_t tokens = task.task->tokens().size();
  return counts_cells_ ? tokens - shared_cells(task, match)
                       : pages_for(tokens, match.tokens) - match.leased_pages;
}

// `pinned_pages` of those that are needed are pinned ones, which a task will lease and not evict.
bool RunningSet::has_memory(size_t needed, size_t tasks, size_t pinned_pages) const {
  if (counts_cells_) return needed <= engine_.free_tokens();
  // Pins give way only to a task that is alone, and so could not run otherwise.
  if (tasks == 1) return needed <= cache_.available_pages();
  return cache_.spare_pages(needed - pinned_pages) == needed - pinned_pages;
}

size_t RunningSet::shared_cells(const ScheduledTask& task, const PrefixCache::Match& match) const {
  return engine_.shared_tokens(task.task->reusable().first(match.tokens));
}

}  // namespace reprise
