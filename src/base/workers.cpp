#include "base/workers.h"

#include <utility>

namespace reprise {

Workers::Workers(size_t threads) {
  while (threads_.size() < threads) threads_.emplace_back([this] { run(); });
}

Workers::~Workers() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::post(std::function<void()> work) {
  {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    ++backlog_;
  }
  posted_.notify_one();
}

size_t Workers::backlog() const {
  const std::scoped_lock lock(mutex_);
  return backlog_;
}

void Workers::wait_until_idle() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return backlog_ == 0; });
}

void Workers::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work();
    work = nullptr;
    lock.lock();
    if (--backlog_ == 0) idle_.notify_all();
  }
}

}  // namespace reprise
