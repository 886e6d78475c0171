#include "serving/pin_keeper.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "cache/page_node.h"

namespace reprise {
namespace {

constexpr size_t kMostMarkers = 256;

// The names of a prompt's prefixes.
class PrefixNames {
 public:
  PrefixNames(Prefix prompt, size_t page_tokens)
      : tokens_(prompt.tokens), page_tokens_(page_tokens) {
    keys_.push_back(root_key(prompt.cache_namespace));
    for (size_t at = 0; at + page_tokens <= tokens_.size(); at += page_tokens)
      keys_.push_back(page_key(keys_.back(), tokens_.subspan(at, page_tokens)));
  }

  std::vector<uint64_t> keys(size_t length) const {
    const std::span first = std::span(keys_).first(1 + (length / page_tokens_));
    return {first.begin(), first.end()};
  }

  std::string id(size_t length) const {
    if (length > tokens_.size()) return "";
    const TokenSpan tail = tokens_.first(length).last(length % page_tokens_);
    return fmt::format("marker_{:x}", page_key(keys_[length / page_tokens_], tail));
  }

 private:
  TokenSpan tokens_;
  size_t page_tokens_;
  std::vector<uint64_t> keys_;
};

}  // namespace

PinKeeper::PinKeeper(const Geometry& geometry, size_t quota_pages, std::function<void(Pin)> send)
    : geometry_(geometry), quota_pages_(quota_pages), send_(std::move(send)) {}

size_t PinKeeper::pages_of(size_t tokens) const {
  return geometry_.page.pages_for(tokens) + geometry_.checkpoint_pages(tokens);
}

bool PinKeeper::knows_handle(const std::string& tenant, const std::string& id, int64_t until) {
  const std::scoped_lock lock(mutex_);
  const std::map<std::string, Held>& handles = tenants_[tenant].handles;
  return handles.contains(id) && handles.at(id).until == until;
}

bool PinKeeper::pin_handle(const std::string& name, Pin pin, int64_t now) {
  const std::scoped_lock lock(mutex_);
  Tenant& tenant = tenants_[name];
  tenant.handles.erase(pin.id);
  trim(tenant, now);
  Held& held = tenant.handles[pin.id] = {pages_of(pin.tokens.size()), pin.until};
  if (!fits({tenant.handles})) {
    held.pages = 0;
    return false;
  }
  trim(tenant, now);
  send_(std::move(pin));
  return true;
}

void PinKeeper::unpin_handle(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, tenant] : tenants_) tenant.handles.erase(id);
  send_({.id = id});
}

void PinKeeper::mark(const std::string& name, Prefix prompt, std::span<const MarkedPrefix> marked,
                     int64_t now) {
  const std::scoped_lock lock(mutex_);
  Tenant& tenant = tenants_[name];
  trim(tenant, now);
  if (tenant.markers.empty() && marked.empty()) return;
  const PrefixNames names(prompt, geometry_.page.tokens);
  const auto find = [&](size_t tokens) {
    return std::ranges::find(tenant.markers, names.id(tokens), &Marked::id);
  };
  const auto is_hit = [&](const Marked& marker) { return marker.id == names.id(marker.tokens); };

  for (const auto& [tokens, seconds] : marked) {
    if (const auto known = find(tokens); known != tenant.markers.end()) {
      known->seconds = std::max(known->seconds, seconds);
      continue;
    }
    // Agents move their markers on at each step. Of those left behind, the first is kept, since
    // other conversations may share it.
    std::vector<std::string> outgrown;
    bool is_first = true;
    for (const Marked& other : tenant.markers) {
      if (!is_hit(other) || std::exchange(is_first, false)) continue;
      if (other.tokens < tokens && other.seconds <= seconds &&
          std::ranges::count(marked, other.tokens, &MarkedPrefix::tokens) == 0)
        outgrown.push_back(other.id);
    }
    if (tokens > 0)
      add(tenant, {names.id(tokens), names.keys(tokens), tokens, seconds, 0}, outgrown);
  }

  // A little longer than asked, so that a burst of hits renews it once.
  constexpr int64_t kSlack = 5;
  for (Marked& marker : tenant.markers) {
    if (marker.until > now + marker.seconds || !is_hit(marker)) continue;
    marker.until = now + marker.seconds + kSlack;
    const TokenSpan tokens = prompt.tokens.first(marker.tokens);
    send_({marker.id,
           std::string(prompt.cache_namespace),
           {tokens.begin(), tokens.end()},
           marker.until,
           false});
  }
}

// Markers count the pages that they share once.
bool PinKeeper::fits(const Tenant& tenant) const {
  size_t pages = 0;
  for (const auto& [id, held] : tenant.handles) pages += held.pages;
  std::span<const uint64_t> before;
  for (const Marked& marker : tenant.markers) {
    const auto shared =
        static_cast<size_t>(std::ranges::mismatch(before, marker.keys).in1 - before.begin());
    pages += pages_of(marker.tokens) - (std::max<size_t>(shared, 1) - 1);
    before = marker.keys;
  }
  return pages <= quota_pages_ && tenant.markers.size() <= kMostMarkers;
}

void PinKeeper::trim(Tenant& tenant, int64_t now) {
  std::erase_if(tenant.handles, [&](const auto& handle) { return handle.second.until <= now; });
  std::erase_if(tenant.markers, [&](const Marked& marker) { return marker.until <= now; });
  while (!tenant.markers.empty() && !fits(tenant)) {
    const auto soonest = std::ranges::min_element(tenant.markers, {}, &Marked::until);
    send_({.id = soonest->id, .on_disk = false});
    tenant.markers.erase(soonest);
  }
}

// Changes nothing unless the new marker fits.
void PinKeeper::add(Tenant& tenant, Marked marker, std::span<const std::string> outgrown) {
  Tenant changed = tenant;
  std::erase_if(changed.markers,
                [&](const Marked& old) { return std::ranges::count(outgrown, old.id) > 0; });
  const auto place = std::ranges::upper_bound(changed.markers, marker.keys, {}, &Marked::keys);
  changed.markers.insert(place, std::move(marker));
  if (!fits(changed)) return;
  tenant = std::move(changed);
  for (const std::string& id : outgrown) send_({.id = id, .on_disk = false});
}

}  // namespace reprise
