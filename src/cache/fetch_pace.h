#pragma once

#include <cstddef>
#include <mutex>

#include "cache/log_throttle.h"
#include "cache/pace.h"
#include "cache/tier.h"

namespace reprise {

/// How fast a tier has lately moved bytes, to weigh its hits against computing them. Safe to use
/// from any thread.
class FetchPace {
 public:
  /// `tier` is its name in the log.
  explicit FetchPace(const char* tier) : tier_(tier) {}

  void add(size_t bytes, double ms);
  /// `found`, or nothing if computing it would be quicker.
  Found if_faster(const Query& query, Found found);

 private:
  const char* tier_;
  std::mutex mutex_;
  Pace bytes_;
  Clock::time_point measured_;
  LogThrottle declines_;
};

}  // namespace reprise
