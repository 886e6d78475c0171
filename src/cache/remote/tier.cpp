#include "cache/remote/tier.h"

#include <algorithm>
#include <utility>

namespace reprise::remote {

Tier::Tier(Valkey& valkey, const Geometry& geometry, std::string kv_fingerprint,
           std::function<void()> on_answer)
    : reprise::Tier(geometry),
      valkey_(valkey),
      store_(valkey, geometry, std::move(kv_fingerprint)),
      on_answer_(std::move(on_answer)) {}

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
      round_trips_.add(1, milliseconds_since(asked));
    }
    for (const Store::Entry& entry : store_.renew(own)) {
      const Clock::time_point start = Clock::now();
      if (!store_.write(entry, own.owner)) return;
      transfers_.add(entry.bytes->bytes(), milliseconds_since(start));
    }
  });
}

std::future<bool> Tier::erase(std::vector<Owner> owners) {
  const auto answer = std::make_shared<std::promise<bool>>();
  writer_.post([this, answer, own = std::move(owners)] {
    answer->set_value(
        std::ranges::all_of(own, [this](Owner owner) { return store_.erase(owner); }));
  });
  return answer->get_future();
}

bool Tier::is_worth_asking(double computing_ms) const {
  constexpr double kLeastRoundTrips = 4;
  const std::scoped_lock lock(mutex_);
  return valkey_.is_up() &&
         (computing_ms == 0 || computing_ms > kLeastRoundTrips * round_trips_.ms());
}

std::future<Found> Tier::look_up(Query query) {
  auto answer = std::make_shared<std::promise<Found>>();
  std::future<Found> future = answer->get_future();
  finders_.post([this, answer, own = std::move(query)] {
    answer->set_value(transfers_.if_quicker(own, store_.look_up(own)));
    on_answer_();
  });
  return future;
}

// In order, so that what has come before a failure can be used.
std::future<std::vector<bool>> Tier::read(std::vector<Read> reads) {
  auto answer = std::make_shared<std::promise<std::vector<bool>>>();
  std::future<std::vector<bool>> future = answer->get_future();
  readers_.post([this, answer, own = std::move(reads)] {
    std::vector<bool> whole(own.size());
    for (size_t i = 0; i < own.size(); ++i) {
      const Clock::time_point start = Clock::now();
      whole[i] = store_.read(own[i].address, *own[i].target);
      if (!whole[i]) break;
      transfers_.add(own[i].address.bytes, milliseconds_since(start));
    }
    answer->set_value(std::move(whole));
    on_answer_();
  });
  return future;
}

}  // namespace reprise::remote
