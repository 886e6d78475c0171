#pragma once

#include <string>

#include "cache/remote/valkey.h"
#include "cache/tier.h"

namespace reprise::remote {

/// Pages and checkpoints in Valkey, as docs/formats.md specifies them. Each call waits for it, and
/// any failure is a miss. Safe to use from any thread, and from any number of servers.
class Store {
 public:
  /// `kv_fingerprint` is as the disk's.
  Store(Valkey& valkey, const Geometry& geometry, std::string kv_fingerprint)
      : valkey_(valkey), geometry_(geometry), kv_fingerprint_(std::move(kv_fingerprint)) {}

  /// Takes a few round trips, however long the prompt is.
  Found look_up(const Query& query) const;
  /// Whether the entry was there and intact. A damaged one is removed.
  bool read(const Address& address, Loan& target) const;

  /// A page or a checkpoint.
  struct Entry {
    Name parent;
    Name name;
    Tokens tokens;
    bool is_checkpoint;
    size_t position;
    std::shared_ptr<Loan> bytes;
    bool is_last = false;
  };
  /// Renews and claims those of a deposit's entries that it has, and returns the others.
  std::vector<Entry> renew(const Deposit& deposit) const;
  bool write(const Entry& entry, Owner owner) const;

  /// As `Tier::erase`, for all models.
  bool erase(Owner owner) const;

 private:
  std::optional<Tokens> closest_page(const Name& parent, TokenSpan tokens) const;
  void find_checkpoint(const Query& query, std::span<const Name> names, Found& found) const;
  void set_owner(const Entry& entry, Owner owner, std::vector<Valkey::Command>& commands) const;
  std::optional<Owner> heir_of(const Entry& entry, Owner deleted) const;
  void tidy_siblings(const Entry& page) const;
  std::string lifetime(size_t position) const;

  Valkey& valkey_;
  Geometry geometry_;
  std::string kv_fingerprint_;
};

}  // namespace reprise::remote
