#pragma once

#include <cstddef>
#include <span>

#include "cache/demand.h"
#include "cache/disk/change.h"
#include "cache/disk/folder.h"
#include "cache/disk/lookup.h"
#include "cache/disk/settings.h"
#include "cache/loan.h"
#include "cache/pins.h"

namespace reprise::disk {

/// Makes every change to the folder, within its budget, under its lock. For one thread. Failures
/// throw Error, and leave at worst entries in the index whose files do not prove them.
class Store {
 public:
  explicit Store(const Settings& settings);

  enum class Result : uint8_t { kStored, kNoRoom, kRecalled };
  Result store(Deposit& deposit);

  void pin(const Pin& pin);
  /// As `Tier::erase`, for all models.
  void erase(std::span<const Owner> owners);

  /// Removes the suspects that fail a second reading, and returns how many did.
  size_t remove_damaged(std::span<const Address> suspects);
  /// Checks the whole index, and brings the folder within the budget.
  void verify();
  /// Starts again from nothing.
  void reset();

  const Change::Totals& totals() const { return totals_; }

 private:
  const Settings& settings_;
  Folder folder_;
  Demand demand_;
  Change::Totals totals_;
};

}  // namespace reprise::disk
