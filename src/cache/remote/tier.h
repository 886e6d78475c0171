#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "cache/fetch_pace.h"
#include "cache/pace.h"
#include "cache/remote/store.h"

namespace reprise::remote {

/// The tier that a fleet shares. It finds only what is quicker to fetch than to compute, by the
/// speeds that it has lately seen.
class Tier final : public reprise::Tier {
 public:
  /// `valkey` must outlive it.
  Tier(Valkey& valkey, const Geometry& geometry, std::string kv_fingerprint,
       std::function<void()> on_answer);

  const char* name() const override { return "remote"; }
  void deposit(Deposit deposit) override;
  std::future<bool> erase(std::vector<Owner> owners) override;
  void flush() override { writer_.wait_until_idle(); }
  bool is_worth_asking(double computing_ms) const override;
  std::future<Found> look_up(Query query) override;
  std::future<std::vector<bool>> read(std::vector<Read> reads) override;

 private:
  Valkey& valkey_;
  Store store_;
  // Writes count too, so the estimate recovers while nothing is fetched.
  FetchPace transfers_{"remote"};
  mutable std::mutex mutex_;
  double round_trip_ms_ = 0;
  // Last, and so the first to end. A lookup does not queue behind another request's reads.
  Workers writer_{1};
  Workers readers_{4};
  Workers finders_{2};
};

}  // namespace reprise::remote
