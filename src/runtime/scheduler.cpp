#include "runtime/scheduler.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <optional>
#include <utility>

#include "runtime/sampler.h"

namespace reprise {

struct Scheduler::Task {
  Task(Job job, size_t context, size_t order)
      : tokens(std::move(job.prompt)),
        prompt_length(tokens.size()),
        max_length(prompt_length + std::min(job.max_tokens, context - prompt_length)),
        sampler(std::move(job.sampling), tokens),
        listener(std::move(job.listener)),
        arrival(order) {}

  // The last token is always computed, because the cache holds no logits.
  TokenSpan reusable() const { return TokenSpan(tokens).first(tokens.size() - 1); }
  size_t computed() const { return lease->length(); }
  size_t pending() const { return tokens.size() - computed(); }

  void end(Ending ending) {
    outcome.ending = ending;
    ended = true;
  }

  void fail(const std::exception& error) {
    outcome.error = error.what();
    end(Ending::kFailed);
  }

  void release() {
    sequence.reset();
    lease.reset();
  }

  Tokens tokens;  // The prompt, then what has been generated.
  size_t prompt_length;
  size_t max_length;
  Sampler sampler;
  std::shared_ptr<Listener> listener;
  size_t arrival;
  size_t overtakes = 0;
  Outcome outcome;
  bool ended = false;

  // While it runs.
  std::unique_ptr<PrefixCache::Lease> lease;
  std::unique_ptr<Sequence> sequence;
  bool decoding = false;
  size_t awaited = 0;  // The nearest position at which it, or a task that waits for it, can go on.
  size_t chunk = 0;    // Its tokens in this step.
};

Scheduler::Scheduler(Engine& engine, PrefixCache& cache, size_t context)
    : engine_(engine), cache_(cache), context_(context) {}

Scheduler::~Scheduler() {
  running_.splice(running_.end(), waiting_);
  for (Task& task : running_) task.end(Ending::kCancelled);
  end_tasks();
}

void Scheduler::add(Job job) {
  waiting_.emplace_back(std::move(job), context_, arrivals_++);
}

void Scheduler::step() {
  drop_cancelled();
  try {
    make_room();
    admit();
    share_tokens();
    compute();
  } catch (const std::exception& error) {
    for (Task& task : running_) {
      if (!task.ended) task.fail(error);
    }
  }
  end_tasks();
}

void Scheduler::drop_cancelled() {
  for (Tasks* tasks : {&waiting_, &running_}) {
    for (Task& task : *tasks) {
      if (task.listener->cancelled()) task.end(Ending::kCancelled);
    }
  }
  end_tasks();
}

// The pages that running tasks still need for the tokens they already have.
size_t Scheduler::promised_pages() const {
  size_t pages = 0;
  for (const Task& task : running_) {
    pages += cache_.shape().pages_for(task.tokens.size()) - task.lease->pages().size();
  }
  return pages;
}

// When replies outgrow the memory, the newest task goes back to wait. Its pages stay cached until
// the others need them, and it resumes from what is left.
void Scheduler::make_room() {
  while (promised_pages() > cache_.available_pages()) {
    const auto newest = std::prev(running_.end());
    newest->release();
    ++newest->outcome.preemptions;
    const auto place = std::ranges::upper_bound(waiting_, newest->arrival, {}, &Task::arrival);
    waiting_.splice(place, running_, newest);
  }
}

// Starts waiting tasks, the longest cached prefix first, while their prompts fit.
void Scheduler::admit() {
  for (Task& task : running_) task.awaited = task.tokens.size();
  if (running_.size() == engine_.info().max_sequences) return;

  std::vector<std::pair<size_t, Tasks::iterator>> queue;
  for (auto task = waiting_.begin(); task != waiting_.end(); ++task) {
    queue.emplace_back(cache_.match(task->reusable()).tokens, task);
  }
  const auto goes_before = [](const auto& a, const auto& b) {
    const auto rank = [](const auto& entry) {
      return entry.second->overtakes >= kMaxOvertakes ? SIZE_MAX : entry.first;
    };
    return rank(a) != rank(b) ? rank(a) > rank(b) : a.second->arrival < b.second->arrival;
  };

  while (!queue.empty() && running_.size() < engine_.info().max_sequences) {
    const auto next = std::ranges::min_element(queue, goes_before);
    const Tasks::iterator task = next->second;
    queue.erase(next);
    const PrefixCache::Match match = cache_.match(task->reusable());
    if (awaits_prefix(*task, match.tokens)) continue;
    // Nothing starts past a task that does not fit, or small ones would starve a large one.
    const size_t needed = cache_.shape().pages_for(task->tokens.size()) - match.leased_pages;
    if (promised_pages() + needed > cache_.available_pages()) return;
    start(task);
  }
}

// Whether a running task is about to compute tokens that this one needs. If so, that is hurried.
bool Scheduler::awaits_prefix(const Task& task, size_t cached) {
  if (!cache_.reuses()) return false;
  for (Task& other : running_) {
    if (other.decoding) continue;
    if (const size_t shared = common_prefix(task.reusable(), other.tokens); shared > cached) {
      other.awaited = std::min(other.awaited, shared);
      return true;
    }
  }
  return false;
}

void Scheduler::start(Tasks::iterator task) {
  for (auto earlier = waiting_.begin(); earlier != task; ++earlier) ++earlier->overtakes;
  running_.splice(running_.end(), waiting_, task);
  task->lease = cache_.acquire(task->reusable());
  task->sequence = engine_.resume(task->lease->pages(), task->computed(), {});
  task->decoding = false;
  task->awaited = task->tokens.size();
  if (task->outcome.preemptions == 0) task->outcome.cached_tokens = task->computed();
}

// Each decoding task gets its token. Half of the prefill goes to the oldest task, so none starves,
// and the rest to those nearest their goal, so a short prompt does not wait for a long one.
void Scheduler::share_tokens() {
  std::vector<Task*> prefilling;
  for (Task& task : running_) {
    task.chunk = task.decoding ? 1 : 0;
    if (!task.decoding) prefilling.push_back(&task);
  }
  if (prefilling.empty()) return;

  const size_t decoding = running_.size() - prefilling.size();
  size_t budget = engine_.info().max_step_tokens - decoding;
  if (decoding > 0) budget = std::min(budget, kPrefillBesideDecode);
  const auto grant = [&](Task& task, size_t most) {
    const size_t tokens = std::min(most, task.pending() - task.chunk);
    task.chunk += tokens;
    budget -= tokens;
  };
  grant(*prefilling.front(), budget / 2);
  std::ranges::stable_sort(prefilling, {},
                           [](Task* task) { return task->awaited - task->computed(); });
  for (Task* task : prefilling) grant(*task, budget);
}

void Scheduler::compute() {
  const size_t vocabulary = engine_.info().vocabulary;
  logits_.resize(std::max(logits_.size(), running_.size() * vocabulary));
  std::vector<Slice> slices;
  for (Task& task : running_) {
    if (task.chunk == 0) continue;
    task.lease->reserve(task.computed() + task.chunk);
    const bool samples = task.chunk == task.pending() && task.tokens.size() < task.max_length;
    slices.push_back({
        .sequence = task.sequence.get(),
        .pages = task.lease->pages(),
        .position = task.computed(),
        .tokens = TokenSpan(task.tokens).subspan(task.computed(), task.chunk),
        .logits = std::span(logits_).subspan(slices.size() * vocabulary, samples ? vocabulary : 0),
    });
  }
  if (slices.empty()) return;
  engine_.step(slices);

  auto slice = slices.begin();
  for (Task& task : running_) {
    if (task.chunk == 0) continue;
    task.sequence->save_pages(slice->pages, slice->position, slice->position + task.chunk);
    task.lease->commit(slice->tokens);
    if (!task.decoding) task.outcome.computed_tokens += task.chunk;
    if (task.pending() == 0) advance(task, slice->logits);
    ++slice;
  }
}

// Samples the next token of a task that has computed all it has.
void Scheduler::advance(Task& task, std::span<float> logits) {
  if (task.tokens.size() < task.max_length) {
    const Sample sample = task.sampler.next(logits);
    task.tokens.push_back(sample.chosen.token);
    task.decoding = true;
    if (!task.listener->on_token(sample)) task.end(Ending::kStopped);
  }
  if (!task.ended && task.tokens.size() == task.max_length) task.end(Ending::kLength);
}

void Scheduler::end_tasks() {
  for (Tasks* tasks : {&waiting_, &running_}) {
    tasks->remove_if([](Task& task) {
      if (!task.ended) return false;
      task.release();
      task.listener->on_end(task.outcome);
      return true;
    });
  }
}

}  // namespace reprise
