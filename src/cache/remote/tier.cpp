#include "cache/remote/tier.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

namespace reprise::remote {

Tier::Tier(Valkey& valkey, const Geometry& geometry, std::string arithmetic,
           std::function<void()> on_answer)
    : reprise::Tier(geometry),
      valkey_(valkey),
      store_(valkey, geometry, std::move(arithmetic)),
      on_answer_(std::move(on_answer)) {}

// What a slow link leaves out is offered again with the conversation's next turn.
void Tier::deposit(Deposit deposit) {
  constexpr size_t kMostWaitingTokens = size_t{1} << 24U;
  constexpr std::chrono::seconds kLongestWait{10};
  if (!valkey_.is_up() || writer_.backlog() * deposit.tokens.size() > kMostWaitingTokens) return;
  writer_.post([this, own = std::move(deposit), stale = Clock::now() + kLongestWait] {
    const Clock::time_point asked = Clock::now();
    if (asked > stale || !valkey_.run({{"PING"}})) return;
    note(round_trips_, 1, asked);
    for (const Store::Entry& entry : store_.renew(own)) {
      const Clock::time_point start = Clock::now();
      if (!store_.write(entry, own.owner)) return;
      note(transfers_, entry.bytes->bytes(), start);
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
    Found found = store_.look_up(own);
    answer->set_value(is_quicker(own, found) ? std::move(found) : Found());
    on_answer_();
  });
  return future;
}

bool Tier::is_quicker(const Query& query, const Found& found) {
  if (query.token_ms == 0 || found.resumes <= query.resumes) return true;
  size_t bytes = found.checkpoint ? found.checkpoint->bytes : 0;
  for (const Address& page : found.pages) bytes += page.bytes;
  const double computing_ms = query.token_ms * static_cast<double>(found.resumes - query.resumes);
  const std::scoped_lock lock(mutex_);
  const double fetching_ms = transfers_.ms() * static_cast<double>(bytes);
  if (fetching_ms <= computing_ms) return true;
  if (found.pages.size() > 1 &&
      (!declined_ || Clock::now() - *declined_ > std::chrono::minutes(1))) {
    declined_ = Clock::now();
    spdlog::info("remote: {} tokens are computed, in about {:.0f} ms, since fetching takes {:.0f}",
                 found.resumes - query.resumes, computing_ms, fetching_ms);
  }
  return false;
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
      note(transfers_, own[i].address.bytes, start);
    }
    answer->set_value(std::move(whole));
    on_answer_();
  });
  return future;
}

void Tier::note(Pace& pace, size_t units, Clock::time_point start) {
  const std::scoped_lock lock(mutex_);
  pace.add(units, milliseconds_since(start));
}

}  // namespace reprise::remote
