#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "cache/remote/valkey.h"

namespace reprise {

/// What the workers of a fleet tell each other through Valkey, as docs/formats.md specifies it.
/// Without Valkey nothing is found, and a write waits for its return. It is a light
/// value, safe to use from any thread.
class SharedState {
 public:
  struct Shelf {
    const char* kind;
    const std::string& tenant;
  };

  /// For a server that is alone.
  SharedState() = default;
  /// `valkey` outlives this. It is sent the deletions that were left in the cache folder.
  SharedState(remote::Valkey& valkey, const std::filesystem::path& cache_folder);

  bool is_up() const { return valkey_ != nullptr && valkey_->is_up(); }
  bool exists() const { return valkey_ != nullptr; }

  std::optional<Json> find(const Shelf& shelf, const std::string& id) const;
  /// In one round trip. Those that it finds then last for `seconds`.
  std::vector<std::optional<Json>> renew(const Shelf& shelf, std::span<const std::string> ids,
                                         int64_t seconds) const;

  enum class Put : uint8_t { kOver, kIfNew, kListed };
  void put(const Shelf& shelf, const std::string& id, const Json& value, int64_t seconds,
           Put how = Put::kOver) const;

  /// Puts a value that says that an item is deleted. If that has to wait, it outlasts a restart.
  /// Throws Error if it cannot.
  void bury(const Shelf& shelf, const std::string& id, const Json& value, int64_t seconds) const;

  /// For when `what` is not here. Throws RequestError if another worker may have it.
  void doubt_absence(const char* what) const;

  /// The ids that were put as `kListed`, and not unlisted since.
  std::vector<std::string> list(const Shelf& shelf) const;
  void unlist(const Shelf& shelf, const std::string& id) const;

 private:
  std::vector<remote::Valkey::Reply> ask(
      const std::vector<remote::Valkey::Command>& commands) const;

  remote::Valkey* valkey_ = nullptr;
  std::filesystem::path unsent_;
};

}  // namespace reprise
