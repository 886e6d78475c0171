#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace reprise::native {

/// Runs the hundreds of short parallel loops of a step. Workers spin briefly between loops, then
/// sleep. A loop never waits for a worker that has not joined in, so a busy machine only slows it.
///
/// Any thread may run a loop. While another's loop has the workers, it takes its own tasks alone.
class ThreadPool {
 public:
  /// The one of this size that all of the process's engines use.
  static std::shared_ptr<ThreadPool> shared(size_t threads);

  /// `threads` counts the caller. If they are as many as the cores, each worker is pinned to one,
  /// and the first is left to the caller. Smaller pools float, since several would pick the same
  /// cores.
  explicit ThreadPool(size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  size_t size() const { return workers_.size() + 1; }

  /// Calls `body(task, thread)` for each task below `tasks`, started in order, and returns when all
  /// are done. `body` must not throw.
  template <class Body>
  void run(size_t tasks, const Body& body) {
    dispatch(tasks, &body, [](const void* erased, size_t task, size_t thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* body, size_t task, size_t thread);

  void dispatch(size_t tasks, const void* body, Call call);
  void drain(size_t thread);
  void work(size_t thread);

  std::mutex loop_mutex_;  // Held by the thread whose loop the workers run.

  // Read only by a thread that holds an unfinished task, so they cannot change meanwhile.
  const void* body_ = nullptr;
  Call call_ = nullptr;
  size_t tasks_ = 0;

  alignas(128) std::atomic<int64_t> unclaimed_ = 0;
  alignas(128) std::atomic<size_t> finished_ = 0;
  alignas(128) std::atomic<uint32_t> epoch_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace reprise::native
