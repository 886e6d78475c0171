#include "runtime/runtime.h"

#include <utility>

#include "runtime/scheduler.h"

namespace reprise {

Runtime::Runtime(Engine& engine, const Budget& budget, bool reuse_prefixes)
    : context_(budget.context),
      cache_(engine.info().page, budget.cache_pages, reuse_prefixes, engine.info().checkpoint),
      thread_([this, &engine] { run(engine); }) {}

void Runtime::submit(std::vector<Job> jobs) {
  const std::scoped_lock lock(mutex_);
  for (Job& job : jobs) {
    if (stopping_) {
      job.listener->on_end({.ending = Ending::kCancelled});
    } else {
      inbox_.push_back(std::move(job));
    }
  }
  wake_.notify_one();
}

void Runtime::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    wake_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
}

void Runtime::run(Engine& engine) {
  Scheduler scheduler(engine, cache_, context_);
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !inbox_.empty() || !scheduler.idle(); });
    std::vector<Job> arrived = std::exchange(inbox_, {});
    const bool stopping = stopping_;
    lock.unlock();

    for (Job& job : arrived) scheduler.add(std::move(job));
    if (stopping) return;
    scheduler.step();
  }
}

}  // namespace reprise
