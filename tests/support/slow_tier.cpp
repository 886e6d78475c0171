#include "support/slow_tier.h"

#include <algorithm>

namespace reprise::testing {
namespace {

std::pair<std::string, Tokens> key_of(const std::string& cache_namespace, const Tokens& tokens,
                                      size_t end) {
  return {cache_namespace, {tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(end)}};
}

}  // namespace

void SlowTier::deposit(Deposit deposit) {
  const std::scoped_lock lock(mutex_);
  const PageShape page = geometry_.page;
  for (const Deposit::Item& item : deposit.items) {
    const Address address{.id = static_cast<int64_t>(entries_.size()),
                          .bytes = item.bytes->bytes()};
    if (!item.bytes->read(0, entries_.emplace_back(address.bytes))) return entries_.pop_back();
    if (item.demand > 0) {
      checkpoints_.emplace(key_of(deposit.cache_namespace, deposit.tokens, item.position), address);
      continue;
    }
    const size_t begin = (page.pages_for(item.position) - 1) * page.tokens;
    for (size_t end = begin + 1; end <= item.position; ++end)
      pages_.emplace(key_of(deposit.cache_namespace, deposit.tokens, end), address);
  }
}

std::future<Found> SlowTier::look_up(Query query) {
  std::promise<Found> promise;
  std::future<Found> future = promise.get_future();
  answers_.emplace_back([this, own = std::move(query), result = std::move(promise)]() mutable {
    result.set_value(find(own));
  });
  return future;
}

std::future<std::vector<bool>> SlowTier::read(std::vector<Read> reads) {
  std::promise<std::vector<bool>> promise;
  std::future<std::vector<bool>> future = promise.get_future();
  answers_.emplace_back([this, own = std::move(reads), result = std::move(promise)]() mutable {
    std::vector<bool> whole(own.size());
    const size_t sound = own.size() - (std::exchange(fails_next_read, false) ? 1 : 0);
    for (size_t i = 0; i < sound; ++i)
      whole[i] = own[i].target->write(0, entries_[static_cast<size_t>(own[i].address.id)]);
    result.set_value(std::move(whole));
  });
  return future;
}

void SlowTier::answer(size_t index) {
  const std::scoped_lock lock(mutex_);
  answers_.at(index)();
  answers_.erase(answers_.begin() + static_cast<ptrdiff_t>(index));
}

void SlowTier::answer_all() {
  while (unanswered() > 0) answer(0);
}

Found SlowTier::find(const Query& query) const {
  const auto key = [&](size_t end) { return key_of(query.cache_namespace, query.tokens, end); };
  const size_t page = geometry_.page.tokens;
  const size_t whole = query.matched - (query.matched % page);
  size_t end = whole;
  while (end < query.tokens.size() && pages_.contains(key(end + 1))) ++end;
  Found found{.matched = std::max(end, query.matched)};
  found.resumable = found.matched;
  const bool needs_checkpoint = geometry_.checkpoint.needed();
  while (needs_checkpoint && found.resumable > query.resumable &&
         !checkpoints_.contains(key(found.resumable)))
    --found.resumable;
  if (found.resumable <= query.resumable) return found;
  if (needs_checkpoint) found.checkpoint = checkpoints_.at(key(found.resumable));
  for (size_t begin = whole; found.resumable > query.matched && begin < found.resumable;
       begin += page)
    found.pages.push_back(pages_.at(key(std::min(begin + page, found.resumable))));
  return found;
}

}  // namespace reprise::testing
