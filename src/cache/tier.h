// A store of pages and checkpoints beyond RAM.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/owner.h"
#include "cache/geometry.h"
#include "cache/loan.h"
#include "cache/names.h"

namespace reprise {

/// State that RAM offers. A tier writes what it lacks.
struct Deposit {
  struct Item {
    /// Where the page ends, or the checkpoint stands.
    size_t position = 0;
    /// A checkpoint's, or 0 for a page.
    double demand = 0;
    /// It was just computed. If a tier claims to have it, a damaged entry may be why.
    bool fresh = false;
    std::shared_ptr<Loan> bytes;
  };

  std::string space;
  /// From the sequence's start.
  Tokens tokens;
  /// Pages in order, then checkpoints.
  std::vector<Item> items;
  /// The sequence has ended, and the items are all its pages.
  bool ended = false;
  /// The sequence's, which claims the items.
  Owner owner = Owner::kListed;

  /// Whether the sequence ends in the item that ends at `position`, or in the partial page after
  /// it.
  bool ends_near(size_t position, size_t page_tokens) const {
    return ended && position + page_tokens > tokens.size();
  }
};

/// Asks for more of a prompt than RAM has.
struct Query {
  std::string space;
  Tokens tokens;
  /// RAM can resume here, and has pages up to `seen`.
  size_t resumes = 0;
  size_t seen = 0;
  /// What computing a token has lately taken, or 0 if that is not known.
  double token_ms = 0;
};

/// An entry to read.
struct Address {
  /// The tier's own business.
  int64_t id = 0;
  Name name{};
  size_t bytes = 0;
};

struct Found {
  /// Where a sequence can resume with the entries below. No more than the query's if there are
  /// none.
  size_t resumes = 0;
  /// The longest prefix that has pages here or in RAM.
  size_t seen = 0;
  /// Those after RAM's last whole page, unless RAM's suffice.
  std::vector<Address> pages;
  std::optional<Address> checkpoint;
};

/// As the cache's thread sees it: no call but `flush` waits, and none throws. Whatever goes wrong
/// is logged, and is a miss.
class Tier {
 public:
  struct Read {
    Address address;
    std::shared_ptr<Loan> target;
  };

  explicit Tier(const Geometry& geometry)
      : spill_(std::max(size_t{32} << 20U, 16 * geometry.page.bytes) +
               geometry.checkpoint.most_bytes()) {}
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  virtual ~Tier() = default;

  /// For the log.
  virtual const char* name() const = 0;
  Spill& spill() { return spill_; }

  virtual void deposit(Deposit deposit) = 0;
  /// Removes what these own, after all that was deposited so far, unless a page of another owner
  /// follows it. Tells whether it could.
  virtual std::future<bool> erase(std::vector<Owner> owners) = 0;
  /// Waits until all that was deposited has been written.
  virtual void flush() = 0;

  /// Whether asking could be quicker than computing for so long. 0 is an unknown time.
  virtual bool is_worth_asking(double /*computing_ms*/) const { return true; }
  virtual std::future<Found> look_up(Query query) = 0;
  /// Tells for each whether it was whole.
  virtual std::future<std::vector<bool>> read(std::vector<Read> reads) = 0;

 private:
  Spill spill_;
};

}  // namespace reprise
