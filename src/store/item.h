// The store's items, and how they are serialised for the disk and Valkey.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace reprise::store {

enum class Kind : uint8_t { kHandle, kResponse, kTurn };

/// All that differs between the kinds.
struct Policy {
  std::string_view name;
  /// A tenant's quota. Past it, the items that expire first are evicted.
  size_t tenant_bytes = size_t{1} << 30U;
  /// The quota evicts only items that have expired already.
  bool keeps_promised_time = false;
  /// Each item has a second copy, which is on the disk before a change returns.
  bool has_copy = false;
  /// A tenant can list its items.
  bool is_listed = false;
  /// An item lives only while a request holds it, and each use renews it.
  bool is_dependent = false;
};

constexpr std::array kPolicies{
    Policy{.name = "handle", .keeps_promised_time = true, .has_copy = true, .is_listed = true},
    Policy{.name = "response"},
    Policy{.name = "turn", .tenant_bytes = size_t{256} << 20U, .is_dependent = true}};

/// No item lives longer from its last change or use.
constexpr int64_t kLifetime = int64_t{30} * 86'400;
/// A tombstone must outlast every copy of its item.
constexpr int64_t kTombstoneLifetime = kLifetime + 86'400;

/// The expiry of an item that stands for a request which was to store one, and was cancelled or
/// failed. Its pages stay for a retry. They may repeat any text of its tenant, and its client may
/// never have seen its id, so it is deleted with whatever that tenant deletes next.
constexpr int64_t kUnstored = 1;

/// One tenant's items of one kind.
struct Shelf {
  static Shelf of(Kind kind, const std::string& tenant);

  const Policy& policy() const { return kPolicies[static_cast<size_t>(kind)]; }
  /// `KIND:TENANT`.
  std::string name() const { return fmt::format("{}:{}", policy().name, short_tenant()); }
  std::string short_tenant() const { return tenant.substr(0, kTenantDigits); }

  static constexpr size_t kTenantDigits = 32;

  Kind kind = Kind::kHandle;
  /// The SHA-256 of the tenant's name, in hex. A stored key has the first half, which is all that
  /// counts in this format.
  std::string tenant;
};

struct Key {
  static Key of(Kind kind, const std::string& tenant, std::string id) {
    return {Shelf::of(kind, tenant), std::move(id)};
  }
  /// Reads a `name()`.
  static std::optional<Key> parse(std::string_view name);

  const Policy& policy() const { return shelf.policy(); }
  /// `KIND:TENANT:ID`.
  std::string name() const { return shelf.name() + ':' + id; }

  Shelf shelf;
  std::string id;
};

struct Item {
  /// The item is deleted or expired, and stays only because a later item continues it.
  bool is_hidden() const { return head.is_null(); }
  Key parent_key() const { return {key.shelf, parent}; }
  /// Of two states of one item, whether this one should replace the other.
  bool is_newer_than(const Item& other) const;

  Key key;
  /// The id of the item on its shelf that it continues, or empty.
  std::string parent;
  /// In Unix seconds.
  int64_t expires = 0;
  /// Counts the changes of `expires` that a client has asked for.
  int64_t version = 0;
  /// What a client is told of the item.
  Json head = Json::object();
  /// What the item adds to a prompt.
  Json body;
};

/// One line: a checksum, then the JSON.
std::string seal(const Json& value);
/// None if the text is damaged.
std::optional<Json> unseal(std::string_view text);

std::string encode(const Item& item);
/// None if the text is damaged.
std::optional<Item> decode(std::string_view text);

}  // namespace reprise::store
