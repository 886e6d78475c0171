#include "runtime/scheduler.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

#include "base/clock.h"

namespace reprise {

Scheduler::Scheduler(Engine& engine, PrefixCache& cache, size_t context, size_t draft_tokens)
    : engine_(engine),
      cache_(cache),
      context_(context),
      draft_tokens_(engine.info().has_context ? 0 : draft_tokens) {}

Scheduler::~Scheduler() {
  running_.splice(running_.end(), waiting_);
  running_.splice(running_.end(), ahead_);
  for (Entry& entry : running_) entry.task.end(Ending::kCancelled);
  retire();
}

void Scheduler::add(Job job) {
  constexpr size_t kMostAhead = 16;
  Entries& entries = job.ahead ? ahead_ : waiting_;
  entries.push_back({job.request, Task(std::move(job), engine_, cache_, context_), arrivals_++});
  if (ahead_.size() > kMostAhead) {
    ahead_.front().task.end(Ending::kCancelled);
    ahead_.front().task.finish();
    ahead_.pop_front();
  }
}

size_t Scheduler::tokens() const {
  size_t count = 0;
  for (const Entries* entries : {&waiting_, &running_}) {
    for (const Entry& entry : *entries) count += entry.task.tokens().size();
  }
  return count;
}

bool Scheduler::step() {
  retire();
  bool computed = true;
  try {
    put_aside();
    work_ahead();
    make_room();
    admit();
    share_tokens();
    computed = compute();
  } catch (const std::exception& error) {
    for (Entry& entry : running_) {
      if (!entry.task.ended()) entry.task.end(Ending::kFailed, error.what());
    }
  }
  retire();
  return computed;
}

void Scheduler::retire() {
  for (Entries* entries : {&waiting_, &running_, &ahead_}) {
    entries->remove_if([](Entry& entry) {
      Task& task = entry.task;
      if (task.cancelled() && !task.ended()) task.end(Ending::kCancelled);
      if (task.ended()) task.finish();
      return task.ended();
    });
  }
}

// A task that computes ahead gives way to any other.
void Scheduler::put_aside() {
  if (waiting_.size() + running_.size() < 2) return;
  Entries& entries = running_.empty() ? waiting_ : running_;
  Task& task = entries.front().task;
  if (!task.ahead()) return;
  if (!running_.empty()) task.preempt();
  task.abandon_restore();
  ahead_.splice(ahead_.end(), entries, entries.begin());
}

void Scheduler::work_ahead() {
  if (ahead_.empty() || !waiting_.empty() || !running_.empty()) return;
  Task& task = ahead_.back().task;
  if (cache_.match(task.reusable()).seen == task.reusable().tokens.size()) {
    task.end(Ending::kStopped);  // Its request came first.
  } else {
    waiting_.splice(waiting_.end(), ahead_, std::prev(ahead_.end()));
  }
}

// Whether the running tasks have room for all their known tokens. For one that would join them,
// whether it and those that are restoring have too.
bool Scheduler::has_room(const Task* joining, const PrefixCache::Match& match) const {
  const bool has_context = engine_.info().has_context;
  const auto lacks = [&](const Task& task, size_t tokens, size_t pages) {
    return has_context ? task.tokens().size() - tokens
                       : cache_.shape().pages_for(task.tokens().size()) - pages;
  };
  size_t needed = 0;
  size_t tasks = running_.size();
  for (const Entry& entry : running_)
    needed += lacks(entry.task, entry.task.computed(), entry.task.leased_pages());
  if (joining != nullptr) {
    needed += lacks(*joining, engine_.shared_tokens(joining->reusable().first(match.tokens)),
                    match.leased_pages);
    tasks = places_taken() + 1;
    for (const Entry& entry : waiting_) {
      if (entry.task.restoring()) needed += lacks(entry.task, 0, entry.task.leased_pages());
    }
  }
  if (has_context) return needed <= engine_.free_tokens();
  // Pins give way only to a task that is alone, and so could not run otherwise.
  if (tasks == 1) return needed <= cache_.available_pages();
  needed -= match.pinned_pages;
  return cache_.spare_pages(needed) == needed;
}

// When replies outgrow the memory, the newest task goes back to wait. What it has computed stays
// cached until others need the pages, and it resumes from what is left.
void Scheduler::make_room() {
  if (has_room()) return;
  for (Entry& entry : waiting_) entry.task.abandon_restore();
  while (!has_room()) {
    const auto newest = std::prev(running_.end());
    newest->task.preempt();
    const auto place = std::ranges::upper_bound(waiting_, newest->arrival, {}, &Entry::arrival);
    waiting_.splice(place, running_, newest);
  }
}

// Starts waiting tasks, the longest cached prefix first, while their prompts fit. Each first gets
// from the tiers what RAM lacks, and others go on meanwhile.
void Scheduler::admit() {
  const size_t places = engine_.info().max_sequences;
  for (Entry& entry : running_) entry.awaited = entry.task.tokens().size();
  if (running_.size() == places) return;

  std::vector<std::pair<size_t, Entries::iterator>> queue;
  for (auto entry = waiting_.begin(); entry != waiting_.end(); ++entry) {
    const Task& task = entry->task;
    const size_t rank =
        entry->overtakes >= kMaxOvertakes ? SIZE_MAX - 1 : cache_.match(task.reusable()).tokens;
    queue.emplace_back(task.restoring() ? SIZE_MAX : rank, entry);
  }
  std::ranges::stable_sort(queue, std::greater(), [](const auto& queued) { return queued.first; });

  for (const auto& [rank, entry] : queue) {
    Task& task = entry->task;
    if (task.restoring() && !task.advance_restore()) continue;
    if (places_taken() == places) return;
    const PrefixCache::Match match = cache_.match(task.reusable());
    if (entry->request != nullptr && 2 * places_taken(entry->request) >= places) continue;
    if (awaits_prefix(task, match.tokens)) continue;
    if (!has_room(&task, task.shared_part(match))) {
      task.abandon_restore();
      // Nothing starts past a task that does not fit, or small ones would starve a large one.
      if (rank < SIZE_MAX) return;
      continue;
    }
    if (task.begin_restore(match)) continue;
    for (auto earlier = waiting_.begin(); earlier != entry; ++earlier) ++earlier->overtakes;
    running_.splice(running_.end(), waiting_, entry);
    entry->awaited = task.tokens().size();
    task.start(match);
  }
}

// By one request's tasks, or by all.
size_t Scheduler::places_taken(const void* request) const {
  const auto counts = [&](const Entry& entry) {
    return request == nullptr || entry.request == request;
  };
  const auto restores = [&](const Entry& entry) { return entry.task.restoring() && counts(entry); };
  return static_cast<size_t>(std::ranges::count_if(running_, counts) +
                             std::ranges::count_if(waiting_, restores));
}

// Whether another task is about to compute or restore tokens that this one needs. Computing them is
// then hurried.
bool Scheduler::awaits_prefix(const Task& task, size_t cached) {
  if (!cache_.reuses()) return false;
  const auto shared_with = [&](const Task& other) {
    return task.can_follow(other) ? common_prefix(task.reusable().tokens, other.tokens()) : 0;
  };
  for (Entry& other : running_) {
    if (other.task.decoding()) continue;
    if (const size_t shared = shared_with(other.task); other.task.promise(shared, cached)) {
      other.awaited = std::min(other.awaited, shared);
      return true;
    }
  }
  return std::ranges::any_of(waiting_, [&](const Entry& other) {
    return other.task.restoring() && shared_with(other.task) >= cached + cache_.shape().tokens;
  });
}

// Each decoding task gets its token, and beside them the prefill is kept short. Half of it goes to
// the oldest task, so none starves, and the rest to those nearest their goal, so a short prompt
// does not wait for a long one.
void Scheduler::share_tokens() {
  std::vector<Entry*> prefilling;
  for (Entry& entry : running_) {
    entry.chunk = entry.task.decoding() ? 1 : 0;
    if (!entry.task.decoding()) prefilling.push_back(&entry);
  }
  if (prefilling.empty()) return share_drafts();

  const size_t decoding = running_.size() - prefilling.size();
  size_t budget = engine_.info().max_step_tokens - decoding;
  if (decoding > 0 || running_.front().task.ahead())
    budget = std::min(budget, engine_.info().efficient_tokens);
  const auto grant = [&](Entry& entry, size_t most) {
    const size_t tokens = std::min(most, entry.task.longest_slice() - entry.chunk);
    entry.chunk += tokens;
    budget -= tokens;
  };
  grant(*prefilling.front(), budget / 2);
  std::ranges::stable_sort(prefilling, {},
                           [](Entry* entry) { return entry->awaited - entry->task.computed(); });
  for (Entry* entry : prefilling) grant(*entry, budget);
}

// A step of few tokens waits for memory, so guesses ride along for little. More replies leave less.
void Scheduler::share_drafts() {
  size_t spare = draft_tokens_ + 1 - std::min(running_.size(), draft_tokens_ + 1);
  for (size_t takers = running_.size(); Entry& entry : running_) {
    if (spare == 0) return;
    const size_t guesses = entry.task.draft(ceil_div(spare, takers--));
    entry.chunk += guesses;
    spare -= guesses;
  }
}

bool Scheduler::compute() {
  const size_t vocabulary = engine_.info().vocabulary;
  logits_.resize(std::max(logits_.size(), (running_.size() + draft_tokens_) * vocabulary));
  std::vector<Task*> tasks;
  std::vector<Slice> slices;
  std::span<float> room = logits_;
  for (Entry& entry : running_) {
    if (entry.chunk == 0) continue;
    const size_t size = vocabulary * (entry.task.decoding() ? entry.chunk : 1);
    slices.push_back(entry.task.slice(entry.chunk, room.first(size)));
    room = room.subspan(size);
    tasks.push_back(&entry.task);
  }
  if (slices.empty()) return false;
  const Clock::time_point start = Clock::now();
  engine_.step(slices);
  const double step_ms = milliseconds_since(start);
  size_t tokens = 0;
  for (const Slice& slice : slices) tokens += slice.deviations.empty() ? slice.size() : 0;
  if (tokens > 0 && !std::ranges::all_of(tasks, &Task::decoding))
    cache_.computing().add(tokens, step_ms);
  for (size_t i = 0; i < tasks.size(); ++i) tasks[i]->advance(slices[i], step_ms);
  return true;
}

}  // namespace reprise
