#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <unordered_set>

#include "base/digest.h"

namespace reprise {

/// Whom cached state belongs to, which decides whether its text is shown and when it is erased.
/// Any other value stands for one stored response or handle, and its state goes when that is
/// deleted. The text of an odd one is never shown. The values are stored.
enum class Owner : int64_t {  // NOLINT(performance-enum-size): `owner_for` gives other values.
  /// A request that cannot be deleted.
  kListed = 0,
  /// The same, from a client that asked not to be stored. Its text is never shown.
  kUnlisted = 1,
  /// The owner is deleted, and the state only waits for a running request to claim or release it.
  kNobody = INT64_MAX,
};

/// The owner that stands for the stored response or handle with this id.
inline Owner owner_for(std::string_view id) {
  return static_cast<Owner>(((quick_hash(bytes_of(id)) >> 3U) << 1U) | 2U);
}

/// The owner that is deleted with this one, and whose text is never shown.
constexpr Owner unlisted(Owner owner) {
  return static_cast<Owner>(static_cast<uint64_t>(owner) | 1U);
}

/// Undoes `unlisted`.
constexpr Owner listed(Owner owner) {
  return static_cast<Owner>(static_cast<uint64_t>(owner) & ~uint64_t{1});
}

constexpr bool is_deletable(Owner owner) {
  return owner > Owner::kUnlisted;
}

constexpr bool is_listed(Owner owner) {
  return owner == listed(owner);
}

/// The owner of a page once `user` has used all of it. A page has a single owner, whose prompt has
/// all its tokens, so deleted text can only survive in another prompt. Among deletable owners the
/// first keeps the page, and hands it on to a page after it when it is erased; so a sequence takes
/// the last whole page that it `ends_on`, to be there for that.
constexpr Owner claim(Owner owner, Owner user, bool ends_on = false) {
  if (owner == Owner::kNobody || user == Owner::kListed) return user;
  if (!is_deletable(owner) || user == Owner::kNobody) return owner;
  return !is_deletable(user) || ends_on ? user : owner;
}

/// The last owners that were erased, since their work may still be running or queued.
class ErasedOwners {
 public:
  bool contains(Owner owner) const { return all_.contains(owner); }

  void add(std::span<const Owner> owners) {
    constexpr size_t kMostRemembered = 32768;
    for (; in_order_.size() > kMostRemembered; in_order_.pop_front()) all_.erase(in_order_.front());
    for (const Owner owner : owners) {
      if (all_.insert(owner).second) in_order_.push_back(owner);
    }
  }

 private:
  std::unordered_set<Owner> all_;
  std::deque<Owner> in_order_;
};

}  // namespace reprise
