#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/owner.h"
#include "base/tokens.h"

namespace reprise {

/// A copy of part of a tier's tree, for showing it. A parent comes before its children.
struct PageList {
  static constexpr size_t kNoParent = SIZE_MAX;

  struct Item {
    size_t parent = kNoParent;
    Tokens tokens;
    /// Set only for a root, which has no tokens.
    std::string cache_namespace;
    Owner owner = Owner::kNobody;
  };

  std::vector<Item> items;
  /// The tier has more pages than are listed.
  bool is_cut = false;
};

}  // namespace reprise
