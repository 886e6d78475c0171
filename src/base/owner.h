#pragma once

#include <cstdint>
#include <string_view>

#include "base/digest.h"

namespace reprise {

/// Whom cached state belongs to, which decides whether its text is shown and when it is erased.
/// Any other value stands for one stored response or handle, and its state goes when that is
/// deleted.
enum class Owner : int64_t {  // NOLINT(performance-enum-size): `owner_for` gives other values.
  /// A request that cannot be deleted.
  kListed = 0,
  /// The same, from a client that asked not to be stored. Its text is never shown.
  kUnlisted = 1,
};

/// The owner that stands for the stored response or handle with this id.
inline Owner owner_for(std::string_view id) {
  return static_cast<Owner>((quick_hash(bytes_of(id)) >> 1U) | 2U);
}

}  // namespace reprise
