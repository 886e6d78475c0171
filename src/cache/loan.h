#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/page_store.h"

namespace reprise {

/// Logs that a `PageStore` has failed, so that a page stays out of a tier or of the pool.
void warn_of_store(const Error& error);

/// Bounds the memory for bytes that had to leave the pool before they were written.
class Spill {
 public:
  explicit Spill(size_t most_bytes) : most_bytes_(most_bytes) {}

  bool take(size_t bytes);
  void give_back(size_t bytes);
  void wait_until_empty(Clock::duration longest);

 private:
  std::mutex mutex_;
  std::condition_variable emptied_;
  size_t most_bytes_;
  size_t bytes_ = 0;
};

/// Pages of the pool that another thread may copy from or to, until the cache recalls them. So the
/// cache never waits for a disk, and at worst for a copy of a few megabytes that is under way.
class Loan {
 public:
  /// `bytes` are spread over `pages`. With a `spill`, a recall leaves the borrower a copy if it
  /// can.
  Loan(PageStore& store, PageTable pages, size_t bytes, Spill* spill = nullptr);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  size_t bytes() const { return bytes_; }

  /// These return false once the pages are recalled, or if their store fails.
  bool read(size_t offset, std::span<std::byte> out);
  bool write(size_t offset, std::span<const std::byte> in);
  /// For a borrower that can address the pages: they are not recalled while `body` runs.
  bool use(const std::function<bool(PageTable)>& body);

  void recall();

 private:
  bool in_pieces(size_t bytes, const std::function<bool(size_t, size_t)>& copy);

  std::mutex mutex_;
  std::atomic<bool> is_dropped_ = false;  // Recalled with no spill.
  PageStore& store_;
  std::vector<PageId> pages_;
  size_t bytes_;
  Spill* spill_;
  std::vector<std::byte> copy_;
};

/// The lender's side of a loan.
class Lent {
 public:
  /// The loan that is out, or a new one. Only the first may spill: later ones are for the rare case
  /// that the disk has lost what it was given.
  std::shared_ptr<Loan> lend(PageStore& store, PageTable pages, size_t bytes, Spill* spill);
  /// A tier has yet to finish with the bytes.
  bool is_out() const { return !loan_.expired(); }
  /// To be called before the bytes change.
  void recall();

  /// The tiers have had these bytes, or they came from there.
  bool offered = false;

 private:
  std::weak_ptr<Loan> loan_;
};

}  // namespace reprise
