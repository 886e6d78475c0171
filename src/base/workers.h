#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace reprise {

/// Threads that take up work in the order in which it is posted. Work must not throw.
class Workers {
 public:
  explicit Workers(size_t threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  /// Finishes what has been posted.
  ~Workers();

  size_t threads() const { return threads_.size(); }
  void post(std::function<void()> work);
  /// How much work has been posted and has not ended.
  size_t backlog() const;
  void wait_until_idle();

 private:
  void run();

  mutable std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable idle_;
  std::deque<std::function<void()>> queue_;
  size_t backlog_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace reprise
