#pragma once

#include <functional>
#include <future>
#include <span>
#include <vector>

#include "base/workers.h"
#include "cache/tier.h"

namespace reprise {

struct FinishedReads {
  std::span<const Tier::Read> reads;
  const std::vector<bool>& whole;
  /// From the start of the first, which may have waited for other calls' reads.
  double ms = 0;
};

/// `Tier::read` on all threads of `readers`. There is at least one entry, and `read` tells whether
/// one entry was whole. The thread that ends last calls `finish` before the future is ready, and
/// `on_answer` after.
std::future<std::vector<bool>> read_in_parallel(Workers& readers, std::vector<Tier::Read> reads,
                                                std::function<bool(const Tier::Read&)> read,
                                                std::function<void(const FinishedReads&)> finish,
                                                std::function<void()> on_answer);

}  // namespace reprise
