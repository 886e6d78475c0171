#include "cache/host/tier.h"

#include <utility>

#include "cache/parallel_reads.h"

namespace reprise::host {

Tier::Tier(const Geometry& geometry, size_t capacity_pages, size_t pool_pages,
           std::shared_ptr<const PageStore> device, std::vector<reprise::Tier*> slower,
           std::function<void()> on_answer)
    : reprise::Tier(geometry, std::move(on_answer)),
      store_(geometry, capacity_pages, std::move(device)),
      intake_(capacity_pages >= 2 * pool_pages ? Intake::kRelay : Intake::kDemoted),
      slower_(intake_ == Intake::kRelay ? std::move(slower) : std::vector<reprise::Tier*>()) {}

// The slower tiers may still be copying from the store.
Tier::~Tier() {
  flush();
  for (reprise::Tier* tier : slower_) tier->flush();
}

void Tier::flush() {
  for (Workers* workers : {&finder_, &readers_, &writer_}) workers->wait_until_idle();
}

void Tier::pin(Pin pin) {
  writer_.post([this, own = std::move(pin)] { store_.pin(own); });
}

void Tier::deposit(Deposit deposit) {
  if (deposit.ended) ++ended_deposits_;
  writer_.post([this, own = std::move(deposit)]() mutable {
    offer(slower_, store_.store(own));
    own.items.clear();
    if (own.ended && --ended_deposits_ == 0) on_answer_();
  });
}

std::future<bool> Tier::erase(std::vector<Owner> owners) {
  return answer_on(writer_, [this, own = std::move(owners)] {
    store_.erase(own);
    return true;
  });
}

std::future<void> Tier::drain() {
  return is_draining() ? answer_on(writer_, [] {}) : std::future<void>();
}

// An answer that is not there at once costs its request a whole step.
std::future<Found> Tier::look_up(Query query) {
  if (std::optional<Found> found = store_.try_look_up(query)) {
    std::promise<Found> answer;
    answer.set_value(released_by_writer(std::move(*found)));
    on_answer_();
    return answer.get_future();
  }
  return answer_on(
      finder_, [this, own = std::move(query)] { return released_by_writer(store_.look_up(own)); });
}

// Letting go of a hold takes the store's lock, for which the cache's thread must not wait.
Found Tier::released_by_writer(Found found) {
  if (!found.hold) return found;
  found.hold = {this, [this, hold = std::move(found.hold)](void*) mutable {
                  writer_.post([last = std::move(hold)] {});
                }};
  return found;
}

std::future<std::vector<bool>> Tier::read(std::vector<Read> reads) {
  return read_in_parallel(
      readers_, std::move(reads),
      [this](const Read& read) { return store_.read(read.address, *read.target); },
      [](const FinishedReads&) {}, on_answer_);
}

}  // namespace reprise::host
