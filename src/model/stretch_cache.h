#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/tokens.h"

namespace reprise {

/// The tokens of recent stretches of text, so that a warm prompt is tokenised only where it is new.
/// Namespaces share nothing, since a hit shows in the time taken. Safe to use from any thread.
class StretchCache {
 public:
  explicit StretchCache(size_t most_bytes) : most_bytes_(most_bytes) {}

  /// Returns whether it had the text, whose tokens it then appends.
  bool append(std::string_view cache_namespace, std::string_view text, Tokens& tokens);
  void add(std::string_view cache_namespace, std::string_view text, TokenSpan tokens);

 private:
  struct Entry {
    uint64_t key;
    std::string cache_namespace;
    std::string text;
    Tokens tokens;

    size_t bytes() const;
  };

  size_t most_bytes_;
  std::mutex mutex_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // The least recently used first.
  std::unordered_map<uint64_t, std::list<Entry>::iterator> places_;
};

}  // namespace reprise
