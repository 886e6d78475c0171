// A store of pages and checkpoints behind the pool, in which sequences run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/owner.h"
#include "base/workers.h"
#include "cache/geometry.h"
#include "cache/loan.h"
#include "cache/names.h"
#include "cache/page_list.h"
#include "cache/pins.h"

namespace reprise {

/// What a tier is offered.
enum class Intake : uint8_t {
  /// All that is computed, at once.
  kComputed,
  /// The same, and it offers that to the tiers after it in the pool's place. So those have all
  /// deposits only once this one has been flushed.
  kRelay,
  /// Only what the pool is about to evict, so that the two hold different pages.
  kDemoted,
};

/// State that the pool offers. A tier writes what it lacks.
struct Deposit {
  struct Item {
    /// Where the page ends, or the checkpoint stands.
    size_t position = 0;
    /// `Checkpoint::demand`, or 0 for a page.
    double demand = 0;
    /// The item was just computed. If a tier claims to have it, a damaged entry may be why.
    bool fresh = false;
    std::shared_ptr<Loan> bytes;
    /// The item is not for a tier whose intake is `kComputed`.
    bool is_host_only = false;
  };

  std::string cache_namespace;
  /// All tokens from the sequence's start.
  Tokens tokens;
  /// Pages in order, then checkpoints.
  std::vector<Item> items;
  /// The sequence has ended, and the items are all its pages.
  bool ended = false;
  /// The sequence's owner, which claims the items.
  Owner owner = Owner::kListed;
  /// The pool is about to evict the sequence, which has ended.
  bool is_demoted = false;

  /// Where an item hangs in the tree, as the tiers that store by name need it.
  struct Place {
    bool is_checkpoint = false;
    size_t whole_pages = 0;  ///< Before the item, and so the index of its parent's name.
    TokenSpan tokens;        ///< Those after the whole pages.
    Name name{};
    bool is_last = false;  ///< The sequence ends in the item or in the partial page after it.
  };
  /// `names` is the `name_chain` of `tokens`.
  Place place_of(const Item& item, std::span<const Name> names, size_t page_tokens) const;
};

/// Asks for more of a prompt than the pool has.
struct Query {
  std::string cache_namespace;
  Tokens tokens;
  /// The pool can resume here, and has pages up to `matched`.
  size_t resumable = 0;
  size_t matched = 0;
  /// What computing a token has lately taken, or 0 if that is not known.
  double token_ms = 0;
};

/// An entry to read.
struct Address {
  /// Means something only to the tier that found the entry.
  int64_t id = 0;
  Name name{};
  size_t bytes = 0;
  /// Where the entry is in main memory.
  std::shared_ptr<Loan> source;
};

struct Found {
  /// Where a sequence can resume with the entries below. No more than the query's if there are
  /// none.
  size_t resumable = 0;
  /// The longest prefix that has pages here or in the pool.
  size_t matched = 0;
  /// The pages after the pool's last whole page, unless the pool's suffice.
  std::vector<Address> pages;
  std::optional<Address> checkpoint;
  /// Keeps the found entries from eviction, in a tier that can. It must not outlive the tier.
  std::shared_ptr<void> hold;
};

/// For metrics and the dashboard.
struct TierLoad {
  const char* name = "";
  /// Pages and checkpoints evicted so far.
  size_t evictions = 0;
  /// Both are 0 for a tier that is not this server's alone to fill.
  size_t used_bytes = 0;
  size_t capacity_bytes = 0;
};

/// Any thread may use a tier. Only `flush` and the calls that inspect its content wait or throw.
/// Any other failure is logged, and is a miss.
class Tier {
 public:
  struct Read {
    Address address;
    std::shared_ptr<Loan> target;
  };

  /// `on_answer` is called on any thread, after a future has become ready.
  explicit Tier(
      const Geometry& geometry, std::function<void()> on_answer = [] {})
      : on_answer_(std::move(on_answer)),
        spill_(std::max(size_t{32} << 20U, 16 * geometry.page.bytes) +
               geometry.checkpoint.most_bytes()) {}
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  virtual ~Tier() = default;

  /// For the log, records and metrics.
  virtual const char* name() const = 0;
  virtual TierLoad load() const { return {name()}; }
  /// As `PrefixCache::list`, if it can tell.
  virtual PageList list(std::string_view /*suffix*/, size_t /*most*/) const { return {}; }
  /// Whether an earlier run has left entries, if the tier can tell. For start-up.
  virtual bool has_entries() const { return false; }
  /// The deletable owners of the entries that outlast this process and are this server's alone to
  /// clean up. It reads the disk, so it is not for the cache's thread. Throws Error.
  virtual std::vector<Owner> deletable_owners() const { return {}; }
  Spill& spill() { return spill_; }

  virtual Intake intake() const { return Intake::kComputed; }
  /// The tier is about to finish copying the pages of sequences that have ended, or were demoted.
  virtual bool is_draining() const { return false; }
  /// Ready once the tier has copied the ended sequences so far. Not valid if there are none.
  virtual std::future<void> drain() { return {}; }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): a tier that pins keeps it.
  virtual void pin(Pin /*pin*/) {}
  virtual void deposit(Deposit deposit) = 0;
  /// Removes these owners' entries, after all that was deposited so far, except those that another
  /// owner's page follows. The result is whether that succeeded.
  virtual std::future<bool> erase(std::vector<Owner> owners) = 0;
  /// Waits until all that was deposited has been written.
  virtual void flush() = 0;

  /// Whether asking could be quicker than computing for so long. 0 is an unknown time.
  virtual bool is_worth_asking(double /*computing_ms*/) const { return true; }
  virtual std::future<Found> look_up(Query query) = 0;
  /// The result tells for each entry whether it was read intact.
  virtual std::future<std::vector<bool>> read(std::vector<Read> reads) = 0;

 protected:
  /// Posts `work`, and calls `on_answer_` once its result is in the future.
  template <class Work>
  auto answer_on(Workers& workers, Work work) {
    const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
    auto future = task->get_future();
    workers.post([this, task] {
      (*task)();
      on_answer_();
    });
    return future;
  }

  std::function<void()> on_answer_;

 private:
  Spill spill_;
};

/// Deposits with those of `tiers`, the nearest first, whose intake it is.
void offer(std::span<Tier* const> tiers, Deposit deposit);

}  // namespace reprise
