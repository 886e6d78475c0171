#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/digest.h"

namespace reprise {

/// What has been computed from recent texts, such as their tokens or embeddings. Namespaces share
/// nothing, since a hit shows in the time taken. Safe to use from any thread.
template <class Item>
class TextCache {
 public:
  explicit TextCache(size_t most_bytes) : most_bytes_(most_bytes) {}

  /// Returns whether it had the text, whose items it then appends.
  bool append(std::string_view cache_namespace, std::string_view text, std::vector<Item>& items) {
    const uint64_t key = key_of(cache_namespace, text);
    const std::scoped_lock lock(mutex_);
    const auto place = places_.find(key);
    if (place == places_.end()) return false;
    const Entry& entry = *place->second;
    if (entry.cache_namespace != cache_namespace || entry.text != text) return false;
    items.insert(items.end(), entry.items.begin(), entry.items.end());
    entries_.splice(entries_.end(), entries_, place->second);
    return true;
  }

  void add(std::string_view cache_namespace, std::string_view text, std::span<const Item> items) {
    Entry entry{key_of(cache_namespace, text), std::string(cache_namespace), std::string(text),
                std::vector(items.begin(), items.end())};
    const std::scoped_lock lock(mutex_);
    const auto [place, is_new] = places_.try_emplace(entry.key);
    if (!is_new) return;
    bytes_ += entry.bytes();
    place->second = entries_.insert(entries_.end(), std::move(entry));
    for (; bytes_ > most_bytes_; entries_.pop_front()) {
      bytes_ -= entries_.front().bytes();
      places_.erase(entries_.front().key);
    }
  }

 private:
  struct Entry {
    uint64_t key;
    std::string cache_namespace;
    std::string text;
    std::vector<Item> items;

    size_t bytes() const {
      return (2 * sizeof(Entry)) + cache_namespace.size() + text.size() +
             (items.size() * sizeof(Item));
    }
  };

  static uint64_t key_of(std::string_view cache_namespace, std::string_view text) {
    return quick_hash(bytes_of(text), quick_hash(bytes_of(cache_namespace)));
  }

  size_t most_bytes_;
  std::mutex mutex_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // The least recently used first.
  std::unordered_map<uint64_t, typename std::list<Entry>::iterator> places_;
};

}  // namespace reprise
