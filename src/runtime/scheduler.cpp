#include "runtime/scheduler.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/clock.h"
#include "runtime/blend/blend_task.h"
#include "runtime/token_budget.h"

namespace reprise {

Scheduler::Scheduler(Engine& engine, PrefixCache& cache, size_t context,
                     draft::Speculator& speculator)
    : engine_(engine),
      cache_(cache),
      context_(context),
      speculator_(speculator),
      queue_(cache, work_, ceil_div(engine.info().max_sequences, 2)),
      running_(engine, cache) {}

Scheduler::~Scheduler() {
  for (auto& [arrival, task] : tasks_) {
    task.task->end(FinishReason::kCancelled);
    task.task->finish();
  }
}

void Scheduler::add(Job job) {
  const uint64_t arrival = arrivals_++;
  const std::string tenant = job.tenant;
  const std::stop_token cancellation = job.listener->cancellation();
  const void* request = job.request;
  // NOLINTNEXTLINE(misc-const-correctness): `try_emplace` moves it.
  std::unique_ptr<Task> made =
      job.recompute_ratio && job.images.empty() && engine_.info().blends
          ? make_blend_task(std::move(job), engine_, cache_, context_)
          : std::make_unique<Task>(std::move(job), engine_, cache_, context_);
  ScheduledTask& task =
      tasks_.try_emplace(arrival, arrival, request, std::move(made)).first->second;
  task.on_cancel.emplace(cancellation, [this, arrival] {
    const std::scoped_lock lock(cancelled_mutex_);
    cancelled_.push_back(arrival);
  });
  if (!task.task->is_background()) return queue_.add(task, tenant);

  constexpr size_t kMostBackground = 16;
  background_.push_back(&task);
  if (background_.size() <= kMostBackground) return;
  background_.front()->task->end(FinishReason::kCancelled);
  retire(*background_.front());
}

size_t Scheduler::tokens() const {
  size_t count = queue_.tokens();
  for (const ScheduledTask* task : running_.tasks()) count += task->task->tokens().size();
  return count;
}

bool Scheduler::step() {
  retire_cancelled();
  preempt_if_needed();
  cache_.demote_ahead();
  // The next step would evict a preempted task's last pages before they have been copied out.
  awaits_drain_ = awaits_drain_ && cache_.is_draining();
  if (awaits_drain_) return false;
  advance_restores();
  const bool queue_moved = admit();
  start_background();
  // A tier in memory has answered the newly admitted already.
  if (queue_moved) advance_restores();
  const bool computed = compute();
  retire_cancelled();
  return computed || queue_moved;
}

void Scheduler::retire_cancelled() {
  std::unique_lock lock(cancelled_mutex_);
  std::vector<uint64_t> arrivals = std::exchange(cancelled_, {});
  lock.unlock();
  // The newest go first, or each would let in a further job of its request only to see it go too.
  std::ranges::sort(arrivals, std::greater());
  for (const uint64_t arrival : arrivals) {
    const auto task = tasks_.find(arrival);
    if (task == tasks_.end()) continue;
    task->second.task->end(FinishReason::kCancelled);
    retire(task->second);
  }
}

// Tells the listener of a task that has ended, and destroys the task.
void Scheduler::retire(ScheduledTask& task) {
  task.task->finish();
  speculator_.remember(*task.task);
  if (task.state == ScheduledTask::State::kActive) running_.release(task);
  if (task.task->is_background()) {
    std::erase(background_, &task);
  } else {
    queue_.remove(task);
  }
  tasks_.erase(task.arrival);
}

// Does something for one task. Returns false if that failed or ended the task, which is then gone.
template <class Action>
bool Scheduler::attempt(ScheduledTask& task, const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    task.task->end(FinishReason::kFailed, error.what());
  }
  if (!task.task->ended()) return true;
  retire(task);
  return false;
}

// A background task yields to any request, and the last step's sampled tokens may need more memory
// than there is.
void Scheduler::preempt_if_needed() {
  if (waiting() > 0 && running() > 0 && running_.tasks().front()->task->is_background())
    preempt(*running_.tasks().front());
  for (; running_.is_overcommitted(); awaits_drain_ = true)
    preempt(FairShares(running_).victim_of_growth());
}

// What the task has computed stays cached until others need the pages, and it resumes from what is
// left.
void Scheduler::preempt(ScheduledTask& task) {
  task.was_preempted = true;
  if (attempt(task, [&] { task.task->preempt(); })) requeue(task);
}

void Scheduler::requeue(ScheduledTask& task) {
  task.drafts.reset();
  running_.release(task);
  if (task.task->is_background()) {
    task.state = ScheduledTask::State::kBackground;
    background_.push_back(&task);
  } else {
    queue_.put_back(task);
  }
}

void Scheduler::advance_restores() {
  for (ScheduledTask* task : std::vector(running_.tasks())) {
    if (task->task->restoring()) advance_restore(*task);
  }
}

void Scheduler::advance_restore(ScheduledTask& task) {
  if (!attempt(task, [&] { task.task->advance_restore(); }) || task.task->restoring()) return;
  queue_.wake_followers(task, SIZE_MAX);
  // The cache has changed meanwhile, and with it what the task needs.
  const Match match = cache_.match(task.task->reusable());
  if (const auto [leader, position] = find_leader(task, match.tokens); leader != nullptr) {
    requeue(task);
    queue_.follow(task, *leader, position);
  } else if (fits(task, match)) {
    activate(task, match);
  } else {
    preempt(task);
  }
}

// Starts waiting tasks, from the tenant that holds least, while they fit. Returns whether any task
// changed its place.
bool Scheduler::admit() {
  // These bound the prompts that a step reads. What is left over is the next step's.
  constexpr size_t kSpareTries = 32;
  constexpr size_t kMostBlocked = 8;
  if (queue_.line().empty()) return false;
  queue_.refresh_ranks();

  bool moved = false;
  std::vector<FairShares::Claim> blocked;
  for (size_t tries = running_.slots() + kSpareTries; tries > 0; --tries) {
    const FairShares shares(running_, blocked);
    const TenantQueue* tenant = shares.next_in(queue_.line());
    if (tenant == nullptr) break;
    ScheduledTask& task = WaitingQueue::next_of(*tenant);
    Match match = cache_.match(task.task->reusable());
    if (defer(task, match)) {
      moved = true;
      continue;
    }
    const FairShares::Claim claim = shares.claim_of(task, match, queue_.line().size(), work_);
    if (shares.may_pass_blocked(claim) && preempt_for(task, claim, match)) {
      queue_.take(task);
      activate(task, match);
      moved = true;
      continue;
    }
    // Small tasks would starve a large one. So its own tenant's stay behind it, and once it is
    // overdue everyone's do.
    blocked.push_back(claim);
    if (claim.is_overdue || blocked.size() == kMostBlocked) break;
  }
  return moved;
}

// Whether a tenant's next task has turned out not to be next: its rank was out of date, or it does
// better to wait for another task's prefix.
bool Scheduler::defer(ScheduledTask& task, const Match& match) {
  WaitingQueue::set_rank(task, match.tokens);
  if (&WaitingQueue::next_of(*task.tenant) != &task) return true;
  const auto [leader, position] = find_leader(task, match.tokens);
  if (leader != nullptr) queue_.follow(task, *leader, position);
  return leader != nullptr;
}

// An active task that is about to compute or restore tokens that `task` needs, and where they end.
std::pair<ScheduledTask*, size_t> Scheduler::find_leader(const ScheduledTask& task, size_t cached) {
  if (!cache_.reuses()) return {};
  for (ScheduledTask* other : running_.tasks()) {
    if (other == &task) continue;
    if (const size_t position = other->task->prefix_promised_to(*task.task, cached))
      return {other, position};
  }
  return {};
}

// Preempts other tenants' tasks, as far as `claim` allows, until `task` has a slot and fits.
bool Scheduler::preempt_for(const ScheduledTask& task, const FairShares::Claim& claim,
                            Match& match) {
  while (!running_.has_free_slot() || !fits(task, match)) {
    ScheduledTask* victim = FairShares(running_).victim_for(claim);
    if (victim == nullptr) return false;
    preempt(*victim);
    match = cache_.match(task.task->reusable());
  }
  return true;
}

bool Scheduler::fits(const ScheduledTask& task, const Match& match) const {
  return running_.fits(task, task.task->shared_part(match));
}

// Gives a slot and memory to a task that fits. It first restores from the tiers what the pool
// lacks, while other tasks go on.
void Scheduler::activate(ScheduledTask& task, const Match& match) {
  // A restore extends `match` itself, which may need more memory than the `shared_part` that fits.
  const bool may_restore = running_.fits(task, match);
  running_.reserve(task, match);
  task.turn_steps = FairShares::turn_steps(task.furthest - std::min(task.furthest, match.tokens));
  attempt(task, [&] {
    if (!may_restore || !task.task->begin_restore(match)) task.task->start(match);
  });
}

void Scheduler::start_background() {
  if (background_.empty() || waiting() > 0 || running() > 0) return;
  ScheduledTask& task = *background_.back();
  const Match match = cache_.match(task.task->reusable());
  if (match.matched == task.task->reusable().tokens.size()) {
    task.task->end(FinishReason::kStopped);  // The request that it prefills for has already run.
    return retire(task);
  }
  background_.pop_back();
  task.state = ScheduledTask::State::kActive;
  activate(task, match);
}

// Returns whether there was anything to compute.
bool Scheduler::compute() {
  for (ScheduledTask* task : std::vector(running_.tasks())) {
    if (!task->task->restoring()) attempt(*task, [&] { task->task->prepare_images(); });
  }
  assign_chunks(running_.tasks(), engine_.info(), speculator_);
  std::vector<ScheduledTask*> batch;
  std::vector<ScheduledTask*> isolated;
  for (ScheduledTask* task : running_.tasks()) {
    if (task->chunk == 0) continue;
    (task->task->computed() < task->isolated_until ? isolated : batch).push_back(task);
    if (task->task->computed() >= task->furthest) work_.tokens += task->chunk;
  }
  if (batch.empty() && isolated.empty()) return false;
  ++work_.steps;
  run_batch(batch);
  for (ScheduledTask* task : isolated) run_batch({task});
  return true;
}

void Scheduler::run_batch(const std::vector<ScheduledTask*>& batch) {
  std::vector<ScheduledTask*> tasks;
  std::vector<Slice> slices;
  bool prefills = false;
  for (ScheduledTask* task : batch) {
    if (!attempt(*task, [&] { slices.push_back(task->task->slice(task->chunk)); })) continue;
    tasks.push_back(task);
    prefills |= !task->task->decoding();
  }
  if (tasks.empty()) return;
  // Snapshots take pages only once all slices have theirs, and one for each task in turn, so that
  // each gets the checkpoint that it has reserved.
  for (bool more = true; std::exchange(more, false);) {
    for (size_t i = 0; i < tasks.size(); ++i) more |= tasks[i]->task->add_snapshot(slices[i]);
  }

  const Clock::time_point start = Clock::now();
  try {
    engine_.submit(slices);
    // What needs neither the engine nor the step's results is done meanwhile.
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (slices[i].outputs > 0) tasks[i]->task->prepare_draw();
    }
    engine_.wait();
  } catch (const std::exception& error) {
    return isolate(tasks, error.what());
  }
  const double step_ms = milliseconds_since(start);
  size_t tokens = 0;
  for (size_t i = 0; i < tasks.size(); ++i) tokens += tasks[i]->task->full_tokens(slices[i]);
  if (tokens > 0 && prefills) cache_.prefill_pace().add(tokens, step_ms);
  if (!prefills) speculator_.add_step(tasks.size(), tokens, step_ms);

  draw_tokens(tasks, slices);
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (attempt(*tasks[i], [&] { tasks[i]->task->advance(slices[i], step_ms); }))
      note_progress(*tasks[i]);
  }
}

// Samples in rounds, since a draft token's row is used only if the draw before it accepts that
// token.
void Scheduler::draw_tokens(const std::vector<ScheduledTask*>& batch,
                            std::span<const Slice> slices) {
  while (true) {
    std::vector<Task*> tasks;
    std::vector<Draw> draws;
    for (size_t i = 0, row = 0; i < batch.size(); row += slices[i++].outputs) {
      for (Draw& draw : batch[i]->task->next_draws(slices[i], row)) {
        tasks.push_back(batch[i]->task.get());
        draws.push_back(std::move(draw));
      }
    }
    if (draws.empty()) return;
    try {
      engine_.sample(draws);
    } catch (const std::exception& error) {
      for (Task* task : tasks) task->end(FinishReason::kFailed, error.what());
      return;
    }
    for (size_t i = 0; i < tasks.size(); ++i) tasks[i]->accept(draws[i]);
  }
}

// A failed step does not say which task caused it, and may have been done in part. Recurrent state
// cannot take a slice twice, so each task resumes from the cache and is then stepped alone. Only
// one that fails again ends.
void Scheduler::isolate(const std::vector<ScheduledTask*>& batch, const char* error) {
  if (ScheduledTask& first = *batch.front(); first.task->computed() < first.isolated_until) {
    first.task->end(FinishReason::kFailed, error);
    return retire(first);
  }
  for (ScheduledTask* task : batch) {
    task->isolated_until = task->task->tokens().size();
    task->task->discard();
    requeue(*task);
  }
}

void Scheduler::note_progress(ScheduledTask& task) {
  const size_t computed = task.task->computed();
  queue_.wake_followers(task, computed);
  if (computed <= task.furthest) return;
  task.furthest = computed;
  if (task.turn_steps > 0) --task.turn_steps;
}

}  // namespace reprise
