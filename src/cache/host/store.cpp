#include "cache/host/store.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace reprise::host {
namespace {

// A checkpoint arrives as one run of bytes, so here it shares no block of its window.
Geometry without_blocks(Geometry geometry) {
  geometry.checkpoint.block_pages = 0;
  return geometry;
}

// Calls `copy(offset, part)` for each page's part of a run of `bytes`, until one fails.
template <class Copy>
bool copy_by_page(const Slabs& slabs, PageTable pages, size_t bytes, const Copy& copy) {
  for (size_t offset = 0; PageId page : pages) {
    const std::span<std::byte> whole = slabs.bytes_of(page);
    if (!copy(offset, whole.first(std::min(whole.size(), bytes - offset)))) return false;
    offset += whole.size();
  }
  return true;
}

}  // namespace

// What a lookup has found, until it has been read.
struct Store::Hold {
  explicit Hold(std::mutex& its_mutex) : mutex(its_mutex) {}
  ~Hold() {
    const std::scoped_lock lock(mutex);
    checkpoint.reset();
    pages.reset();
  }

  std::mutex& mutex;
  std::unique_ptr<Lease> pages;
  std::optional<LeasedBlock> checkpoint;
};

Store::Store(const Geometry& geometry, size_t capacity_pages,
             std::shared_ptr<const PageStore> device)
    : slabs_(std::make_shared<Slabs>(std::move(device), geometry.page.bytes, capacity_pages)),
      cache_(without_blocks(geometry), capacity_pages, true, {}, slabs_) {
  grow();
}

Deposit Store::store(const Deposit& deposit) {
  const size_t page_tokens = cache_.shape().tokens;
  const Prefix prefix{deposit.tokens, deposit.cache_namespace};
  Deposit relayed{deposit.cache_namespace, deposit.tokens, {}, deposit.ended, deposit.owner};
  Lock lock(mutex_);
  cache_.expire_pins(unix_seconds());
  const size_t matched = cache_.match(prefix).matched;
  // A sequence counts as one use of its pages, when it has ended.
  const std::unique_ptr<Lease> lease = cache_.acquire(
      prefix.first(matched - (matched % page_tokens)),
      deposit.ended ? PrefixCache::Purpose::kCompute : PrefixCache::Purpose::kRestore,
      deposit.owner);
  store_pages(lock, *lease, deposit, matched);
  for (Deposit::Item item : deposit.items) {
    if (item.demand > 0) {
      if (Checkpoint* own = store_checkpoint(lock, *lease, prefix.tokens, item))
        item.bytes = lend(*own);
    } else if (item.position <= lease->length() && !item.is_host_only) {
      item.bytes = lend(*lease->nodes()[(item.position - 1) / page_tokens]);
    }
    if (!item.is_host_only) relayed.items.push_back(std::move(item));
  }
  return relayed;
}

// Extends the lease by those of the deposit's pages that follow it without a gap.
void Store::store_pages(Lock& lock, Lease& lease, const Deposit& deposit, size_t stored_tokens) {
  const PageShape page = cache_.shape();
  const size_t begin = lease.length();
  std::vector<Loan*> sources;
  size_t end = begin;
  for (const Deposit::Item& item : deposit.items) {
    if (item.demand > 0 || item.position <= stored_tokens) continue;
    if (item.position > end + page.tokens) break;
    sources.push_back(item.bytes.get());
    end = item.position;
  }
  end = lease.reachable(end);
  if (end == begin) return;
  lease.reserve(end);
  grow();

  const PageTable targets = lease.pages().subspan(begin / page.tokens);
  size_t copied = 0;
  lock.unlock();
  while (copied < targets.size() && copy_in(*sources[copied], targets.subspan(copied, 1))) ++copied;
  lock.lock();
  lease.commit(
      TokenSpan(deposit.tokens).subspan(begin, std::min(copied * page.tokens, end - begin)));
}

// Null if it lacks the whole pages before the checkpoint, or the room for it.
Checkpoint* Store::store_checkpoint(Lock& lock, Lease& lease, TokenSpan tokens,
                                    const Deposit::Item& item) {
  if (item.position - (item.position % cache_.shape().tokens) > lease.length()) return nullptr;
  tokens = tokens.first(item.position);
  if (Checkpoint* known = lease.renew_checkpoint(tokens, item.demand)) return known;
  if (const size_t pages = cache_.geometry().checkpoint_pages(item.position);
      cache_.spare_pages(pages) < pages)
    return nullptr;
  const std::vector<PageId> targets = lease.reserve_checkpoint(item.position);
  grow();

  lock.unlock();
  const bool is_whole = copy_in(*item.bytes, targets);
  lock.lock();
  return is_whole ? &lease.commit_checkpoint(tokens, item.demand) : nullptr;
}

bool Store::copy_in(Loan& source, PageTable pages) const {
  return copy_by_page(*slabs_, pages, source.bytes(), std::bind_front(&Loan::read, &source));
}

bool Store::read(const Address& address, Loan& target) const {
  return address.source->use([&](PageTable pages) {
    return copy_by_page(*slabs_, pages, address.bytes, std::bind_front(&Loan::write, &target));
  });
}

// A GPU fills pages faster than they can be pinned, so those of a long prompt are kept ready. The
// pool takes freed pages first, so no page beyond the most that were ever used is handed out.
void Store::grow() {
  constexpr size_t kTokensAhead = 32768;
  constexpr size_t kCheckpointsAhead = 8;
  constexpr size_t kMostBytesAhead = size_t{4} << 30U;
  const Geometry& geometry = cache_.geometry();
  const size_t ahead = geometry.page.pages_for(kTokensAhead) +
                       (kCheckpointsAhead * geometry.most_checkpoint_pages());
  slabs_->grow_to(cache_.used_pages() + std::min(ahead, kMostBytesAhead / geometry.page.bytes));
}

void Store::erase(std::span<const Owner> owners) {
  const std::scoped_lock lock(mutex_);
  cache_.erase(owners);
}

void Store::pin(const Pin& pin) {
  const std::scoped_lock lock(mutex_);
  cache_.pin(pin);
}

Found Store::look_up(const Query& query) {
  const std::scoped_lock lock(mutex_);
  return find(query);
}

std::optional<Found> Store::try_look_up(const Query& query) {
  const Lock lock(mutex_, std::try_to_lock);
  return lock ? std::optional(find(query)) : std::nullopt;
}

Found Store::find(const Query& query) {
  const PageShape page = cache_.shape();
  const Prefix prefix{query.tokens, query.cache_namespace};
  const PrefixCache::Match match = cache_.match(prefix);
  Found found{.resumable = match.tokens, .matched = std::max(match.matched, query.matched)};
  if (found.resumable <= query.resumable) return found;

  PageNode* node = cache_.read(prefix.first(found.resumable)).last;
  const auto hold = std::make_shared<Hold>(mutex_);
  hold->pages = cache_.lease_path(node, PrefixCache::Purpose::kRestore);
  found.hold = hold;
  if (cache_.geometry().checkpoint.needed()) {
    const TokenSpan tail = prefix.tokens.first(found.resumable).last(found.resumable % page.tokens);
    Checkpoint& checkpoint = *last_checkpoint(tail.empty() ? node : node->parent, tail);
    hold->checkpoint.emplace(checkpoint.blocks.back());
    std::shared_ptr<Loan> source = lend(checkpoint);
    found.checkpoint = {.bytes = source->bytes(), .source = std::move(source)};
  }
  if (found.resumable <= query.matched) return found;
  found.pages.resize(page.pages_for(found.resumable) - (query.matched / page.tokens));
  for (size_t index = found.pages.size(); index-- > 0; node = node->parent)
    found.pages[index] = {.bytes = page.bytes, .source = lend(*node)};
  return found;
}

// With no spill, since a slow disk lags by far more than one could hold.
std::shared_ptr<Loan> Store::lend(PageNode& page) {
  return page.lent.lend(*slabs_, {&page.page, 1}, cache_.shape().bytes, nullptr);
}

std::shared_ptr<Loan> Store::lend(Checkpoint& checkpoint) {
  return checkpoint.lent.lend(*slabs_, checkpoint.pages(),
                              cache_.geometry().checkpoint.bytes_at(checkpoint.position), nullptr);
}

PageList Store::list(std::string_view suffix, size_t most) const {
  const std::scoped_lock lock(mutex_);
  return cache_.list(suffix, most);
}

TierLoad Store::load() const {
  const std::scoped_lock lock(mutex_);
  return cache_.load();
}

}  // namespace reprise::host
