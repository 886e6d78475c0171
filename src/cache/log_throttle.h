#pragma once

#include <atomic>

#include "base/clock.h"

namespace reprise {

/// Lets a recurring message into the log once a minute. Safe to use from any thread.
class LogThrottle {
 public:
  bool allows() {
    const Clock::time_point now = Clock::now();
    Clock::time_point due = due_;
    return now >= due && due_.compare_exchange_strong(due, now + std::chrono::minutes(1));
  }

 private:
  std::atomic<Clock::time_point> due_;
};

}  // namespace reprise
