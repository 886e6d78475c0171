#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace reprise {

/// A thread that repeats some work until it is destroyed.
class Periodic {
 public:
  /// `work` starts at once, must not throw, and returns how long to pause before the next time.
  explicit Periodic(std::function<std::chrono::milliseconds()> work)
      : thread_([own = std::move(work)](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          std::condition_variable_any pause;
          do {
            pause.wait_for(lock, stop, own(), [] { return false; });
          } while (!stop.stop_requested());
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace reprise
