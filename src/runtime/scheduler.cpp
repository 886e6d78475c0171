#include "runtime/scheduler.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

namespace reprise {

Scheduler::Scheduler(Engine& engine, PrefixCache& cache, size_t context)
    : engine_(engine), cache_(cache), context_(context) {}

Scheduler::~Scheduler() {
  running_.splice(running_.end(), waiting_);
  for (Entry& entry : running_) entry.task.end(Ending::kCancelled);
  retire();
}

void Scheduler::add(Job job) {
  waiting_.push_back({job.request, Task(std::move(job), engine_, cache_, context_), arrivals_++});
}

void Scheduler::step() {
  retire();
  try {
    make_room();
    admit();
    share_tokens();
    compute();
  } catch (const std::exception& error) {
    for (Entry& entry : running_) {
      if (!entry.task.ended()) entry.task.end(Ending::kFailed, error.what());
    }
  }
  retire();
}

void Scheduler::retire() {
  for (Entries* entries : {&waiting_, &running_}) {
    entries->remove_if([](Entry& entry) {
      Task& task = entry.task;
      if (task.cancelled() && !task.ended()) task.end(Ending::kCancelled);
      if (task.ended()) task.finish();
      return task.ended();
    });
  }
}

// Whether the running tasks, and one that would join them, have room for all their known tokens.
bool Scheduler::has_room(const Task* joining, const PrefixCache::Match& match) const {
  size_t needed = 0;
  if (engine_.info().has_context) {
    for (const Entry& entry : running_) needed += entry.task.pending();
    if (joining != nullptr) {
      needed +=
          joining->tokens().size() - engine_.shared_tokens(joining->reusable().first(match.tokens));
    }
    return needed <= engine_.free_tokens();
  }
  const auto pages = [&](const Task& task) {
    return cache_.shape().pages_for(task.tokens().size());
  };
  for (const Entry& entry : running_) needed += pages(entry.task) - entry.task.leased_pages();
  if (joining != nullptr) needed += pages(*joining) - match.leased_pages;
  return needed <= cache_.available_pages();
}

// When replies outgrow the memory, the newest task goes back to wait. What it has computed stays
// cached until others need the pages, and it resumes from what is left.
void Scheduler::make_room() {
  while (!has_room()) {
    const auto newest = std::prev(running_.end());
    newest->task.preempt();
    const auto place = std::ranges::upper_bound(waiting_, newest->arrival, {}, &Entry::arrival);
    waiting_.splice(place, running_, newest);
  }
}

// Starts waiting tasks, the longest cached prefix first, while their prompts fit.
void Scheduler::admit() {
  for (Entry& entry : running_) entry.awaited = entry.task.tokens().size();
  if (running_.size() == engine_.info().max_sequences) return;

  std::vector<std::pair<size_t, Entries::iterator>> queue;
  for (auto entry = waiting_.begin(); entry != waiting_.end(); ++entry) {
    queue.emplace_back(cache_.match(entry->task.reusable()).tokens, entry);
  }
  const auto rank = [](const auto& queued) {
    return queued.second->overtakes >= kMaxOvertakes ? SIZE_MAX : queued.first;
  };

  while (!queue.empty() && running_.size() < engine_.info().max_sequences) {
    const auto next = std::ranges::max_element(queue, {}, rank);
    const Entries::iterator entry = next->second;
    queue.erase(next);
    const auto siblings =
        static_cast<size_t>(std::ranges::count(running_, entry->request, &Entry::request));
    if (entry->request != nullptr && 2 * siblings >= engine_.info().max_sequences) continue;
    const PrefixCache::Match match = cache_.match(entry->task.reusable());
    if (awaits_prefix(entry->task, match.tokens)) continue;
    // Nothing starts past a task that does not fit, or small ones would starve a large one.
    if (!has_room(&entry->task, match)) return;
    for (auto earlier = waiting_.begin(); earlier != entry; ++earlier) ++earlier->overtakes;
    running_.splice(running_.end(), waiting_, entry);
    entry->awaited = entry->task.tokens().size();
    entry->task.start(match);
  }
}

// Whether a running task is about to compute tokens that this one needs. If so, that is hurried.
bool Scheduler::awaits_prefix(const Task& task, size_t cached) {
  if (!cache_.reuses()) return false;
  for (Entry& other : running_) {
    if (other.task.decoding() || other.task.reusable().space != task.reusable().space) continue;
    const size_t shared = common_prefix(task.reusable().tokens, other.task.tokens());
    if (other.task.promise(shared, cached)) {
      other.awaited = std::min(other.awaited, shared);
      return true;
    }
  }
  return false;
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
  if (prefilling.empty()) return;

  const size_t decoding = running_.size() - prefilling.size();
  size_t budget = engine_.info().max_step_tokens - decoding;
  if (decoding > 0) budget = std::min(budget, engine_.info().efficient_tokens);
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

void Scheduler::compute() {
  const size_t vocabulary = engine_.info().vocabulary;
  logits_.resize(std::max(logits_.size(), running_.size() * vocabulary));
  std::vector<Task*> tasks;
  std::vector<Slice> slices;
  for (Entry& entry : running_) {
    if (entry.chunk == 0) continue;
    slices.push_back(entry.task.slice(
        entry.chunk, std::span(logits_).subspan(tasks.size() * vocabulary, vocabulary)));
    tasks.push_back(&entry.task);
  }
  if (slices.empty()) return;
  engine_.step(slices);
  for (size_t i = 0; i < tasks.size(); ++i) tasks[i]->advance(slices[i]);
}

}  // namespace reprise
