#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cache/disk/index.h"
#include "cache/disk/settings.h"

namespace reprise::disk {

/// Asks for more of a prompt than RAM has.
struct Query {
  std::string space;
  Tokens tokens;
  /// RAM can resume here, and has pages up to `seen`.
  size_t resumes = 0;
  size_t seen = 0;
};

/// An entry to read.
struct Address {
  int64_t id = 0;
  Name name{};
  size_t bytes = 0;
};

struct Found {
  /// Where a sequence can resume with the entries below. No more than the query's if there are
  /// none.
  size_t resumes = 0;
  /// The longest prefix that has pages in either tier.
  size_t seen = 0;
  /// Those after RAM's last whole page, unless RAM's suffice.
  std::vector<Address> pages;
  std::optional<Address> checkpoint;
};

/// Takes a few searches of the index for each page of the query, whatever else is stored.
Found look_up(Index& index, const Settings& settings, const Query& query);

}  // namespace reprise::disk
