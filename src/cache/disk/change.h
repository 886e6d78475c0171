#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_set>

#include "cache/demand.h"
#include "cache/disk/folder.h"
#include "cache/disk/index.h"

namespace reprise::disk {

/// One transaction on the index, which evicts by value to stay within the budget. A file goes
/// before its entry does and comes after it, so that a kill never leaves one uncounted. The
/// caller holds the folder's lock.
class Change {
 public:
  /// What the changes so far have done. Any thread may read it.
  struct Totals {
    std::atomic<size_t> evictions = 0;
    std::atomic<size_t> used_bytes = 0;
    std::atomic<size_t> budget = 0;
  };

  /// The budget is lowered where it would leave the disk no room.
  Change(const Folder& folder, Demand& demand, const Settings& settings, Totals& totals);

  Index& index() { return index_; }
  void commit();

  /// Keeps this change from evicting the entry.
  void protect(const Entry& entry) { protected_.insert(entry.id); }
  bool fits(size_t bytes) { return index_.footprint() + bytes <= budget_; }
  /// Evicts the entry that is worth least. False if none can go.
  bool evict();
  bool make_room(size_t bytes);
  void remove(const Entry& entry);
  /// Removes what a deleted owner has, but hands on the entries that another's page needs.
  void erase(Owner owner);

 private:
  bool inherit(Entry& leaf);
  std::optional<Entry> least_wanted();

  const Folder& folder_;
  Demand& demand_;
  Totals& totals_;
  Index index_;
  size_t budget_;
  std::unordered_set<int64_t> protected_;
  std::optional<Entry> next_;  // A page that is like the last one evicted, and came before it.
};

}  // namespace reprise::disk
