#include "cache/pins.h"

#include <algorithm>
#include <iterator>

namespace reprise {

void Pins::set(const Pin& pin) {
  remove(pin.id);
  if (pin.until == 0) return;
  Pinned& pinned = pins_[pin.id];
  pinned.keys = {root_key(pin.cache_namespace)};
  TokenSpan rest = pin.tokens;
  for (; rest.size() >= page_tokens_; rest = rest.subspan(page_tokens_))
    pinned.keys.push_back(page_key(pinned.keys.back(), rest.first(page_tokens_)));
  pinned.tail.assign(rest.begin(), rest.end());
  pinned.until = pin.until;
  for (const uint64_t key : pinned.keys) ++counts_[key];
  tails_.emplace(pinned.keys.back(), &pinned.tail);
  next_expiry_ = std::min(next_expiry_, pin.until);
}

bool Pins::expire(int64_t now) {
  if (now < next_expiry_) return false;
  next_expiry_ = INT64_MAX;
  for (auto next = pins_.begin(); next != pins_.end();) {
    const auto& [id, pinned] = *next++;
    if (pinned.until <= now) {
      remove(id);
    } else {
      next_expiry_ = std::min(next_expiry_, pinned.until);
    }
  }
  return true;
}

bool Pins::keep(const PageNode& page) const {
  if (page.tokens.size() == page_tokens_ && counts_.contains(page.key)) return true;
  const auto [first, last] = tails_.equal_range(page.parent->key);
  return std::any_of(first, last, [&](const auto& entry) {
    const TokenSpan tail = *entry.second;
    if (tail.empty() || !starts_with(page.tokens, tail)) return false;
    const auto next = std::next(page.parent->children.lower_bound(tail));
    return next == page.parent->children.end() || !starts_with((*next)->tokens, tail);
  });
}

bool Pins::keep(const Checkpoint& checkpoint) const {
  const auto [first, last] = tails_.equal_range(checkpoint.node->key);
  return std::any_of(first, last, [&](const auto& entry) {
    return std::ranges::equal(*entry.second, checkpoint.tail);
  });
}

void Pins::remove(const std::string& id) {
  const auto found = pins_.find(id);
  if (found == pins_.end()) return;
  const Pinned& pinned = found->second;
  for (const uint64_t key : pinned.keys) {
    if (--counts_[key] == 0) counts_.erase(key);
  }
  auto tail = tails_.lower_bound(pinned.keys.back());
  while (tail->second != &pinned.tail) ++tail;
  tails_.erase(tail);
  pins_.erase(found);
}

}  // namespace reprise
