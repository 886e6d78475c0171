#pragma once

#include <optional>
#include <string>

#include "cache/remote/valkey.h"
#include "insight/record.h"
#include "store/item.h"

namespace reprise {

/// The last day's records of a fleet, as far as Valkey has taken them. `tenant` is the shelf of any
/// of a tenant's items. Safe to use from any thread.
class SharedRecords {
 public:
  /// `valkey` outlives this. With none, nothing is shared.
  explicit SharedRecords(remote::Valkey* valkey) : valkey_(valkey) {}

  bool is_up() const { return valkey_ != nullptr && valkey_->is_up(); }

  void put(const store::Shelf& tenant, const insight::Record& record) const;
  std::optional<Json> find(const store::Shelf& tenant, const std::string& id) const;
  void remove(const store::Shelf& tenant, const std::string& id) const;

 private:
  remote::Valkey* valkey_;
};

}  // namespace reprise
