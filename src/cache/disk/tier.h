#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/workers.h"
#include "cache/disk/lookup.h"
#include "cache/disk/store.h"
#include "cache/fetch_pace.h"
#include "cache/parallel_reads.h"

namespace reprise::disk {

class Tier final : public reprise::Tier {
 public:
  /// `on_answer` is called on another thread, after a future has become ready.
  Tier(Settings settings, std::function<void()> on_answer);

  const char* name() const override { return "disk"; }

  /// For start-up, since it does look at the disk.
  bool has_entries() const { return folder_.has_entries(); }

  /// Of all models' pages. For any thread but the cache's, since it reads the disk. Throws Error.
  std::vector<Owner> deletable_owners() const;

  TierLoad load() const override { return {name(), store_.evictions()}; }
  PageList list(std::string_view suffix, size_t most) const override;
  void pin(Pin pin) override;
  void deposit(Deposit deposit) override;
  std::future<bool> erase(std::vector<Owner> owners) override;
  void flush() override { writer_.wait_until_idle(); }
  std::future<Found> look_up(Query query) override;
  std::future<std::vector<bool>> read(std::vector<Read> reads) override;

 private:
  void finish_reading(const FinishedReads& done);
  void change(std::function<void()> work);
  void warn(const char* trouble, const std::string& detail = "");

  Settings settings_;
  Folder folder_;
  Store store_;
  std::function<void()> on_answer_;
  FetchPace reading_{"disk"};
  std::mutex warnings_mutex_;
  std::map<std::string, Clock::time_point> warned_;
  // Last, and so the first to end. Readers post to the writer. A lookup does not queue behind
  // another request's reads.
  Workers writer_{1};
  Workers readers_{4};
  Workers finders_{2};
};

}  // namespace reprise::disk
