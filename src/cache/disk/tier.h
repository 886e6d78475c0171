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

namespace reprise::disk {

/// The disk, as the cache's thread sees it: no call but `flush` waits for it, and none throws.
/// Whatever goes wrong is logged, and is a miss.
class Tier {
 public:
  /// `on_answer` is called on another thread, after a future has become ready.
  Tier(Settings settings, std::function<void()> on_answer);

  Spill& spill() { return spill_; }

  /// For start-up, since it does look at the disk.
  bool has_entries() const { return folder_.has_entries(); }

  /// For any thread but the cache's, since it reads the disk. Throws Error.
  PageList list(std::string_view suffix, size_t most) const;
  size_t evictions() const { return store_.evictions(); }

  void deposit(Deposit deposit);
  void pin(Pin pin);
  /// Waits until all that was deposited has been written.
  void flush() { writer_.wait_until_idle(); }

  std::future<Found> look_up(Query query);

  struct Read {
    Address address;
    std::shared_ptr<Loan> target;
  };
  /// Tells for each whether it was whole.
  std::future<std::vector<bool>> read(std::vector<Read> reads);

 private:
  void change(std::function<void()> work);
  void warn(const char* trouble, const std::string& detail = "");

  Settings settings_;
  Folder folder_;
  Store store_;
  Spill spill_;
  std::function<void()> on_answer_;
  std::mutex warnings_mutex_;
  std::map<std::string, Clock::time_point> warned_;
  // Last, and so the first to end. Readers post to the writer. A lookup does not queue behind
  // another request's reads.
  Workers writer_{1};
  Workers readers_{4};
  Workers finders_{2};
};

}  // namespace reprise::disk
