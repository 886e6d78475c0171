#pragma once

#include <future>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "cache/tier.h"

namespace reprise::testing {

/// A tier in memory that keeps all that it is offered, and answers only when the test says so.
class SlowTier : public Tier {
 public:
  explicit SlowTier(const Geometry& geometry) : Tier(geometry), geometry_(geometry) {}

  const char* name() const override { return "slow"; }
  void deposit(Deposit deposit) override;
  std::future<bool> erase(std::vector<Owner> /*owners*/) override {
    throw Error("this tier keeps all that it is offered");
  }
  void flush() override {}
  std::future<Found> look_up(Query query) override;
  std::future<std::vector<bool>> read(std::vector<Read> reads) override;

  /// The bytes of all that was deposited, in order.
  const auto& entries() const { return entries_; }
  size_t unanswered() const { return answers_.size(); }
  /// Answers one of the unanswered calls, counted from the oldest.
  void answer(size_t index);
  void answer_all();

  /// The next read finds its last entry damaged.
  bool fails_next_read = false;

 private:
  // By namespace, and by the tokens up to any position that the entry holds.
  using Index = std::map<std::pair<std::string, Tokens>, Address>;

  Found find(const Query& query) const;

  Geometry geometry_;
  std::mutex mutex_;  // Of the entries, which another tier's thread may deposit.
  Index pages_;
  Index checkpoints_;
  std::vector<std::vector<std::byte>> entries_;
  std::vector<std::packaged_task<void()>> answers_;
};

}  // namespace reprise::testing
