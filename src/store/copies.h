#pragma once

#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "store/item.h"

namespace reprise::store {

/// The second copies of items, a file each. A change is on the disk before its call returns, and is
/// made under the database's write lock. Failures throw Error.
class Copies {
 public:
  /// With an empty path, no copies are kept.
  explicit Copies(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// None if the copy is missing or damaged.
  std::optional<Item> read(const Key& key) const;
  /// The keys of the copies that are whole.
  std::vector<Key> keys() const;

  void write(const Item& item) const;
  void remove(const Key& key) const;

 private:
  std::filesystem::path path_of(const Key& key) const;

  std::filesystem::path folder_;
};

}  // namespace reprise::store
