#include "engine/native/thread_pool.h"

#include <hwy/cache_control.h>

#include <map>
#include <optional>

#include "base/clock.h"
#include "base/topology.h"

namespace reprise::native {
namespace {

// Long enough to bridge the sampling between two steps.
constexpr double kSpinMilliseconds = 1;

// Spins until `done`, and lets other threads have the core now and then. False if time ran out.
template <class Done>
bool spin_until(Done done) {
  const Clock::time_point start = Clock::now();
  do {
    for (int i = 0; i < 256; ++i) {
      if (done()) return true;
      hwy::Pause();
    }
    std::this_thread::yield();
  } while (milliseconds_since(start) < kSpinMilliseconds);
  return false;
}

}  // namespace

std::shared_ptr<ThreadPool> ThreadPool::shared(size_t threads) {
  static std::mutex mutex;
  static std::map<size_t, std::weak_ptr<ThreadPool>> pools;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (!pool) pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

ThreadPool::ThreadPool(size_t threads) {
  const std::vector<Core> cores = allowed_cores();
  for (size_t thread = 1; thread < threads; ++thread) {
    workers_.emplace_back(
        [this, thread,
         own = cores.size() == threads ? std::optional(cores[thread]) : std::nullopt] {
          if (own) pin_thread(*own);
          work(thread);
        });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++epoch_;
  epoch_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch(size_t tasks, const void* body, Call call) {
  std::unique_lock lock(loop_mutex_, std::defer_lock);
  size_t done = 0;
  while (done < tasks && (done + 1 == tasks || workers_.empty() || !lock.try_lock()))
    call(body, done++, 0);
  if (!lock) return;
  body_ = body;
  call_ = call;
  tasks_ = tasks;
  finished_ = done;
  unclaimed_ = static_cast<int64_t>(tasks - done);
  ++epoch_;
  epoch_.notify_all();
  drain(0);
  while (!spin_until([&] { return finished_ == tasks; })) {
  }
}

void ThreadPool::drain(size_t thread) {
  size_t done = 0;
  for (int64_t left = 0; (left = unclaimed_--) > 0; ++done) {
    call_(body_, tasks_ - static_cast<size_t>(left), thread);
  }
  if (done > 0) finished_ += done;
}

void ThreadPool::work(size_t thread) {
  for (uint32_t seen = 0;;) {
    if (!spin_until([&] { return epoch_ != seen; })) epoch_.wait(seen);
    seen = epoch_;
    if (stopping_) return;
    drain(thread);
  }
}

}  // namespace reprise::native
