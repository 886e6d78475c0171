#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/demand.h"
#include "cache/disk/folder.h"
#include "cache/disk/lookup.h"
#include "cache/disk/settings.h"
#include "cache/loan.h"
#include "cache/pins.h"

namespace reprise::disk {

/// State that RAM offers. The disk writes what it lacks.
struct Deposit {
  struct Item {
    /// Where the page ends, or the checkpoint stands.
    size_t position = 0;
    /// A checkpoint's, or 0 for a page.
    double demand = 0;
    /// It was just computed. If the disk claims to have it, the file may be why.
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
};

/// Makes every change to the folder, within its budget, under its lock. For one thread. Failures
/// throw Error, and leave at worst entries in the index whose files do not prove them.
class Store {
 public:
  explicit Store(const Settings& settings);

  enum class Result : uint8_t { kStored, kNoRoom, kRecalled };
  Result store(Deposit& deposit);

  void pin(const Pin& pin);
  /// Removes those that fail a second reading, and returns how many did.
  size_t mend(std::span<const Address> suspects);
  /// Checks the whole index, and brings the folder within the budget.
  void review();
  /// Starts again from nothing.
  void reset();

  /// So far. Any thread may ask.
  size_t evictions() const { return evictions_; }

 private:
  const Settings& settings_;
  Folder folder_;
  Demand demand_;
  std::atomic<size_t> evictions_ = 0;
};

}  // namespace reprise::disk
