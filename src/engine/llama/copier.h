#pragma once

#include <cstddef>
#include <functional>
#include <future>
#include <mutex>

#include "base/workers.h"

namespace reprise::llama {

/// Runs copies in main memory on threads of its own, so that a GPU need not wait for them, nor for
/// the first touch of their pages. A copy starts once all earlier ones have ended.
class Copier {
 public:
  /// With no threads, the caller does each copy at once.
  explicit Copier(size_t threads) : threads_(threads), workers_(threads) {}

  /// Calls `body` for each part below `parts`, side by side. It must not throw. The result is not
  /// valid if the copy has ended already.
  std::shared_future<void> post(size_t parts, std::function<void(size_t part)> body);
  /// Waits for the copies that have been posted so far. Any thread may call it.
  void drain() const;

 private:
  size_t threads_;
  mutable std::mutex mutex_;
  std::shared_future<void> last_;
  Workers workers_;
};

}  // namespace reprise::llama
