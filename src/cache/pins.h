#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/tokens.h"
#include "cache/page_node.h"

namespace reprise {

/// Asks that a prefix be evicted last, whether it is cached now or comes later.
struct Pin {
  /// A pin replaces the one with the same id.
  std::string id;
  std::string cache_namespace;
  Tokens tokens;
  /// The expiry in Unix seconds. With 0, the pin only removes the one with the same id.
  int64_t until = 0;
  bool on_disk = true;
};

/// The pins in RAM.
class Pins {
 public:
  explicit Pins(size_t page_tokens) : page_tokens_(page_tokens) {}

  void set(const Pin& pin);
  /// Returns whether any has expired.
  bool expire(int64_t now);

  size_t count() const { return pins_.size(); }
  /// No fewer than the whole pages of all pins.
  size_t most_whole_pages() const { return counts_.size(); }

  /// Whether a pinned prefix needs this page, and no other would do.
  bool keep(const PageNode& page) const;
  bool keep(const Checkpoint& checkpoint) const;

 private:
  struct Pinned {
    std::vector<uint64_t> keys;  // Of its root and its whole pages.
    Tokens tail;
    int64_t until;
  };

  void remove(const std::string& id);

  size_t page_tokens_;
  std::map<std::string, Pinned> pins_;
  std::unordered_map<uint64_t, size_t> counts_;
  std::multimap<uint64_t, const Tokens*> tails_;  // By the key before them.
  int64_t next_expiry_ = INT64_MAX;
};

}  // namespace reprise
