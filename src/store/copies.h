#pragma once

#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "store/item.h"

namespace reprise::store {

/// The second copies of items, a file each. A change is on the disk before it returns, and is made
/// under the database's write lock. Failures throw Error.
class Copies {
 public:
  /// With an empty path there are none.
  explicit Copies(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// None if it is missing or damaged.
  std::optional<Item> read(const Key& key) const;
  /// Of those that are whole.
  std::vector<Key> keys() const;

  void write(const Item& item) const;
  void remove(const Key& key) const;

 private:
  std::filesystem::path path_of(const Key& key) const;

  std::filesystem::path folder_;
};

}  // namespace reprise::store
