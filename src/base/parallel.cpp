#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace reprise {

void parallel_for(size_t tasks, size_t threads,
                  const std::function<void(size_t task, size_t thread)>& body) {
  std::atomic<size_t> next = 0;
  const auto work = [&](size_t thread) {
    try {
      for (size_t task = next++; task < tasks; task = next++) body(task, thread);
    } catch (...) {
      next = tasks;
      throw;
    }
  };
  // The destructor of such a future waits for its thread.
  std::vector<std::future<void>> helpers;
  for (size_t thread = 1; thread < std::min(threads, tasks); ++thread)
    helpers.push_back(std::async(std::launch::async, work, thread));
  work(0);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace reprise
