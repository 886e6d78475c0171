#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "cache/remote/valkey.h"

namespace reprise {

/// What the workers of a fleet tell each other through Valkey, as docs/formats.md specifies it.
/// Nothing throws: without Valkey nothing is found, and a write waits for its return. It is a light
/// value, safe to use from any thread.
class SharedState {
 public:
  struct Shelf {
    const char* kind;
    const std::string& tenant;
  };

  /// `valkey` is null for a server that is alone, and otherwise outlives this.
  SharedState(remote::Valkey* valkey = nullptr) : valkey_(valkey) {}

  bool is_up() const { return valkey_ != nullptr && valkey_->is_up(); }
  bool exists() const { return valkey_ != nullptr; }

  std::optional<Json> find(const Shelf& shelf, const std::string& id) const;
  /// In one round trip. Those that it finds then last for `seconds`.
  std::vector<std::optional<Json>> renew(const Shelf& shelf, std::span<const std::string> ids,
                                         int64_t seconds) const;

  enum class Put : uint8_t { kOver, kIfNew, kListed };
  void put(const Shelf& shelf, const std::string& id, const Json& value, int64_t seconds,
           Put how = Put::kOver) const;

  /// The ids that were put as `kListed`, and not unlisted since.
  std::vector<std::string> list(const Shelf& shelf) const;
  void unlist(const Shelf& shelf, const std::string& id) const;

 private:
  std::vector<remote::Valkey::Reply> ask(
      const std::vector<remote::Valkey::Command>& commands) const;

  remote::Valkey* valkey_;
};

}  // namespace reprise
