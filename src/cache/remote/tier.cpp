#include "cache/remote/tier.h"

#include <algorithm>
#include <utility>

#include "cache/parallel_reads.h"

namespace reprise::remote {

Tier::Tier(Valkey& valkey, const Geometry& geometry, std::string kv_fingerprint,
           std::function<void()> on_answer)
    : reprise::Tier(geometry, std::move(on_answer)),
      valkey_(valkey),
      store_(valkey, geometry, std::move(kv_fingerprint)) {}

// What a slow link leaves out is offered again with the conversation's next turn.
void Tier::deposit(Deposit deposit) {
  constexpr size_t kMostWaitingTokens = size_t{1} << 24U;
  constexpr std::chrono::seconds kLongestWait{10};
  if (!valkey_.is_up() || writer_.backlog() * deposit.tokens.size() > kMostWaitingTokens) return;
  writer_.post([this, own = std::move(deposit), stale = Clock::now() + kLongestWait] {
    const Clock::time_point asked = Clock::now();
    if (asked > stale || !valkey_.run({{"PING"}})) return;
    {
      const std::scoped_lock lock(mutex_);
      // A busy machine only ever adds to a round trip, so the estimate falls at once and rises
      // slowly.
      const double ms = milliseconds_since(asked);
      round_trip_ms_ = round_trip_ms_ > 0 ? std::min(ms, 1.5 * round_trip_ms_) : ms;
    }
    for (const Store::Entry& entry : store_.renew(own)) {
      const Clock::time_point start = Clock::now();
      if (!store_.write(entry, own.owner)) return;
      transfers_.add(entry.bytes->bytes(), milliseconds_since(start));
    }
  });
}

std::future<bool> Tier::erase(std::vector<Owner> owners) {
  return answer_on(writer_, [this, own = std::move(owners)] {
    return std::ranges::all_of(own, [this](Owner owner) { return store_.erase(owner); });
  });
}

bool Tier::is_worth_asking(double computing_ms) const {
  constexpr double kLeastRoundTrips = 4;
  const std::scoped_lock lock(mutex_);
  return valkey_.is_up() && (computing_ms == 0 || computing_ms > kLeastRoundTrips * round_trip_ms_);
}

std::future<Found> Tier::look_up(Query query) {
  return answer_on(finders_, [this, own = std::move(query)] {
    return transfers_.if_faster(own, store_.look_up(own));
  });
}

std::future<std::vector<bool>> Tier::read(std::vector<Read> reads) {
  return read_in_parallel(
      readers_, std::move(reads),
      [this](const Read& read) { return store_.read(read.address, *read.target); },
      [this](const FinishedReads& done) {
        if (std::ranges::count(done.whole, false) > 0) return;
        // Each entry counts as one transfer, as a written one does.
        for (const Read& read : done.reads)
          transfers_.add(read.address.bytes, done.ms / static_cast<double>(done.reads.size()));
      },
      on_answer_);
}

}  // namespace reprise::remote
