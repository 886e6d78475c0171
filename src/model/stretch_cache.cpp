#include "model/stretch_cache.h"

#include <utility>

#include "base/digest.h"

namespace reprise {
namespace {

uint64_t stretch_key(std::string_view cache_namespace, std::string_view text) {
  return quick_hash(bytes_of(text), quick_hash(bytes_of(cache_namespace)));
}

}  // namespace

size_t StretchCache::Entry::bytes() const {
  return (2 * sizeof(Entry)) + cache_namespace.size() + text.size() +
         (tokens.size() * sizeof(Token));
}

bool StretchCache::append(std::string_view cache_namespace, std::string_view text, Tokens& tokens) {
  const uint64_t key = stretch_key(cache_namespace, text);
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return false;
  const Entry& entry = *place->second;
  if (entry.cache_namespace != cache_namespace || entry.text != text) return false;
  tokens.insert(tokens.end(), entry.tokens.begin(), entry.tokens.end());
  entries_.splice(entries_.end(), entries_, place->second);
  return true;
}

void StretchCache::add(std::string_view cache_namespace, std::string_view text, TokenSpan tokens) {
  Entry entry{stretch_key(cache_namespace, text), std::string(cache_namespace), std::string(text),
              Tokens(tokens.begin(), tokens.end())};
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

}  // namespace reprise
