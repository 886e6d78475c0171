#pragma once

#include <functional>
#include <future>
#include <vector>

#include "cache/disk/lookup.h"
#include "cache/disk/store.h"
#include "cache/fetch_pace.h"
#include "cache/parallel_reads.h"

namespace reprise::disk {

class Tier final : public reprise::Tier {
 public:
  Tier(Settings settings, std::function<void()> on_answer);

  const char* name() const override { return "disk"; }
  bool has_entries() const override { return folder_.has_entries(); }
  std::vector<Owner> deletable_owners() const override;
  TierLoad load() const override {
    const Change::Totals& totals = store_.totals();
    return {name(), totals.evictions, totals.used_bytes, totals.budget};
  }
  PageList list(std::string_view suffix, size_t most) const override;
  void pin(Pin pin) override;
  void deposit(Deposit deposit) override;
  std::future<bool> erase(std::vector<Owner> owners) override;
  void flush() override { writer_.wait_until_idle(); }
  std::future<Found> look_up(Query query) override;
  std::future<std::vector<bool>> read(std::vector<Read> reads) override;

 private:
  void finish_reading(const FinishedReads& done);
  bool try_change(const std::function<void()>& work);
  void change(std::function<void()> work);
  void warn_too_slow();

  Settings settings_;
  Folder folder_;
  Store store_;
  FetchPace reading_{"disk"};
  LogThrottle too_slow_, no_room_, failed_lookup_, failed_write_;
  // Last, and so the first to end. Readers post to the writer. A lookup does not queue behind
  // another request's reads.
  Workers writer_{1};
  Workers readers_{4};
  Workers finders_{2};
};

}  // namespace reprise::disk
