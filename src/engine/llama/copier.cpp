#include "engine/llama/copier.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

namespace reprise::llama {

std::shared_future<void> Copier::post(size_t parts, std::function<void(size_t)> body) {
  if (threads_ == 0 || parts == 0) {
    for (size_t part = 0; part < parts; ++part) body(part);
    return {};
  }
  struct Copy {
    std::function<void(size_t)> body;
    std::atomic<size_t> started = 0;
    std::atomic<size_t> ended = 0;
    std::promise<void> done;
  };
  const auto copy = std::make_shared<Copy>();
  copy->body = std::move(body);
  const std::shared_future<void> done = copy->done.get_future();

  const std::scoped_lock lock(mutex_);
  for (size_t thread = 0; thread < std::min(threads_, parts); ++thread) {
    workers_.post([copy, parts, earlier = last_] {
      if (earlier.valid()) earlier.wait();
      for (size_t part = copy->started++; part < parts; part = copy->started++) {
        copy->body(part);
        if (++copy->ended == parts) copy->done.set_value();
      }
    });
  }
  return last_ = done;
}

void Copier::drain() const {
  std::unique_lock lock(mutex_);
  const std::shared_future<void> last = last_;
  lock.unlock();
  if (last.valid()) last.wait();
}

}  // namespace reprise::llama
