#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <memory>
#include <vector>

#include "cache/host/store.h"

namespace reprise::host {

/// Main memory as the first tier behind a pool on a device. If it is much larger than the pool, it
/// relays: it copies each page as soon as that is computed, and the slower tiers take it from here
/// at their own pace. Otherwise that would leave it little that the pool lacks, so it takes what
/// the pool demotes, and the slower tiers read from the pool.
class Tier final : public reprise::Tier {
 public:
  /// `slower` must outlive it. `on_answer` is also called after `is_draining` may have become
  /// false.
  Tier(const Geometry& geometry, size_t capacity_pages, size_t pool_pages,
       std::shared_ptr<const PageStore> device, std::vector<reprise::Tier*> slower,
       std::function<void()> on_answer);
  ~Tier() override;

  const char* name() const override { return "ram"; }
  TierLoad load() const override { return store_.load(); }
  PageList list(std::string_view suffix, size_t most) const override {
    return store_.list(suffix, most);
  }

  Intake intake() const override { return intake_; }
  bool is_draining() const override { return ended_deposits_ > 0; }
  std::future<void> drain() override;
  void pin(Pin pin) override;
  void deposit(Deposit deposit) override;
  std::future<bool> erase(std::vector<Owner> owners) override;
  /// Also waits for the answers to earlier calls.
  void flush() override;
  std::future<Found> look_up(Query query) override;
  std::future<std::vector<bool>> read(std::vector<Read> reads) override;

 private:
  Found released_by_writer(Found found);

  Store store_;
  Intake intake_;
  std::vector<reprise::Tier*> slower_;      // Those that it relays to.
  std::atomic<size_t> ended_deposits_ = 0;  // Those that are not yet stored.
  // Last, and so the first to end. With two readers, one's copy hides the latency of the other's
  // call. A lookup queues neither behind writes, nor behind another request's reads.
  Workers writer_{1};
  Workers readers_{2};
  Workers finder_{1};
};

}  // namespace reprise::host
