#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "cache/geometry.h"
#include "cache/pins.h"
#include "prompt/prompt_builder.h"

namespace reprise {

/// Each tenant's pins, for its handles and its cache markers, within one quota. Handles come first.
/// Safe to use from any thread. Times are Unix seconds.
class PinKeeper {
 public:
  /// `send` is told of each change.
  PinKeeper(const Geometry& geometry, size_t quota_pages, std::function<void(Pin)> send);

  size_t quota_pages() const { return quota_pages_; }
  /// The pages that a prefix of this length takes if it shares none.
  size_t pages_of(size_t tokens) const;

  bool knows_handle(const std::string& tenant, const std::string& id, int64_t until);
  /// False if the handle is over the quota, and so not pinned.
  bool pin_handle(const std::string& tenant, Pin pin, int64_t now);
  void unpin_handle(const std::string& id);

  /// Renews the markers that a prompt hits, and adds its own as far as the quota goes.
  void mark(const std::string& tenant, Prefix prompt, std::span<const MarkedPrefix> marked,
            int64_t now);

 private:
  struct Held {
    size_t pages;
    int64_t until;
  };
  struct Marked {
    std::string id;
    /// A hash chain: of its namespace, and then of each whole page.
    std::vector<uint64_t> keys;
    size_t tokens;
    int64_t seconds;
    int64_t until;
  };
  struct Tenant {
    std::map<std::string, Held> handles;
    std::vector<Marked> markers;  // Sorted by their keys.
  };

  bool fits(const Tenant& tenant) const;
  void trim(Tenant& tenant, int64_t now);
  void add(Tenant& tenant, Marked marker, std::span<const std::string> outgrown);

  Geometry geometry_;
  size_t quota_pages_;
  std::function<void(Pin)> send_;
  std::mutex mutex_;
  std::map<std::string, Tenant> tenants_;
};

}  // namespace reprise
