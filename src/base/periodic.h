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
      : thread_([this, own = std::move(work)] {
          while (pause(own())) {
          }
        }) {}
  Periodic(const Periodic&) = delete;
  Periodic& operator=(const Periodic&) = delete;
  ~Periodic() {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    stopped_.notify_one();
    thread_.join();
  }

 private:
  bool pause(std::chrono::milliseconds length) {
    std::unique_lock lock(mutex_);
    return !stopped_.wait_for(lock, length, [this] { return is_stopping_; });
  }

  std::mutex mutex_;
  std::condition_variable stopped_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace reprise
