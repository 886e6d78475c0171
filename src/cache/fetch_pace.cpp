#include "cache/fetch_pace.h"

#include <spdlog/spdlog.h>

namespace reprise {

void FetchPace::add(size_t bytes, double ms) {
  const std::scoped_lock lock(mutex_);
  bytes_.add(bytes, ms);
  measured_ = Clock::now();
}

Found FetchPace::if_faster(const Query& query, Found found) {
  if (query.token_ms == 0 || found.resumable <= query.resumable) return found;
  size_t bytes = found.checkpoint ? found.checkpoint->bytes : 0;
  for (const Address& page : found.pages) bytes += page.bytes;
  const double computing_ms =
      query.token_ms * static_cast<double>(found.resumable - query.resumable);
  const std::scoped_lock lock(mutex_);
  // A tier that is never read would never show that it has recovered.
  if (Clock::now() - measured_ > std::chrono::minutes(10)) bytes_ = {};
  const double fetching_ms = bytes_.ms() * static_cast<double>(bytes);
  // A smaller difference is within the noise of both estimates, and a fetch leaves the engine free.
  constexpr double kLeastGainMs = 100;
  if (fetching_ms <= computing_ms + kLeastGainMs) return found;
  if (found.pages.size() > 1 && declines_.allows()) {
    spdlog::info("{}: {} tokens are computed, in about {:.0f} ms, since fetching takes {:.0f}",
                 tier_, found.resumable - query.resumable, computing_ms, fetching_ms);
  }
  return {};
}

}  // namespace reprise
