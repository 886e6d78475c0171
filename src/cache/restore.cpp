#include "cache/restore.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

// Past this, and a second for each so many bytes, the tier is taken to hang.
constexpr std::chrono::seconds kTimeout{5};
constexpr size_t kSlowestBytesASecond = size_t{10} << 20U;

template <class T>
bool is_ready(const std::future<T>& future) {
  return future.valid() && future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

Restore::Restore(PrefixCache& cache, Tier& tier, Prefix prefix, Owner owner)
    : cache_(cache), tier_(tier), prefix_(prefix), owner_(owner) {
  look_up(prefix.tokens.size());
}

bool Restore::advance() {
  if (is_ready(lookup_)) {
    found_ = lookup_.get();
    matched_ = std::max(matched_, found_.matched);
    await_room();
    if (!draining_.valid()) return !start_reading();
  }
  if (is_ready(draining_)) {
    draining_.get();
    return !start_reading();
  }
  if (is_ready(reading_)) return !finish_reading(reading_.get());
  if (Clock::now() < deadline_) return false;
  spdlog::warn("{}: no answer in time, so the prompt is computed", tier_.name());
  return true;
}

void Restore::look_up(size_t limit) {
  const Prefix prefix = prefix_.first(limit);
  const PrefixCache::Match match = cache_.match(prefix);
  const size_t whole = match.matched - (match.matched % cache_.shape().tokens);
  lease_ = cache_.acquire(prefix.first(whole), PrefixCache::Purpose::kRestore, owner_);
  resumable_ = match.tokens;
  deadline_ = Clock::now() + kTimeout;
  lookup_ = tier_.look_up({std::string(prefix.cache_namespace),
                           {prefix.tokens.begin(), prefix.tokens.end()},
                           match.tokens,
                           match.matched,
                           cache_.prefill_pace().ms()});
}

// Restored or computed, the prefix will evict pages unless enough are free. So it waits for those
// that are on their way to the tier, while other sequences go on.
void Restore::await_room() {
  // With the reply's first page, and a checkpoint.
  const size_t lacking = cache_.shape().pages_for(prefix_.tokens.size() - lease_->length()) + 1 +
                         cache_.geometry().most_checkpoint_pages();
  if (lacking <= cache_.capacity_pages() - cache_.used_pages()) return;
  cache_.demote(lacking);
  draining_ = tier_.drain();
}

// This and the next two return whether there is more to wait for.
bool Restore::start_reading() {
  if (found_.resumable <= resumable_) return false;
  const PageShape page = cache_.shape();
  const size_t checkpoint_pages = cache_.geometry().checkpoint_pages(found_.resumable);
  const size_t room = lease_->pages().size() + cache_.available_pages();
  if (page.pages_for(found_.resumable) + checkpoint_pages > room)
    return try_again((room - std::min(room, checkpoint_pages)) * page.tokens);

  std::vector<Tier::Read> reads;
  const auto add = [&](const Address& address, PageTable pages) {
    targets_.push_back(std::make_shared<Loan>(cache_.store(), pages, address.bytes));
    reads.push_back({address, targets_.back()});
    deadline_ += std::chrono::milliseconds(1 + (address.bytes * 1000 / kSlowestBytesASecond));
  };
  if (found_.pages.empty()) {
    lease_ =
        cache_.acquire(prefix_.first(found_.resumable), PrefixCache::Purpose::kRestore, owner_);
    if (lease_->length() < found_.resumable || cache_.available_pages() < checkpoint_pages)
      return false;
  }
  lease_->reserve(found_.resumable);
  const PageTable pages = lease_->pages().last(found_.pages.size());
  for (size_t i = 0; i < pages.size(); ++i) add(found_.pages[i], pages.subspan(i, 1));
  if (found_.checkpoint) add(*found_.checkpoint, lease_->reserve_checkpoint(found_.resumable));
  reading_ = tier_.read(std::move(reads));
  return true;
}

bool Restore::finish_reading(const std::vector<bool>& whole) {
  recall();
  const auto good = static_cast<size_t>(std::ranges::find(whole, false) - whole.begin());
  const size_t begin = lease_->length();
  const size_t end =
      good < found_.pages.size() ? begin + (good * cache_.shape().tokens) : found_.resumable;
  lease_->commit(prefix_.tokens.subspan(begin, end - begin));
  if (!found_.checkpoint) return false;
  if (good < whole.size()) return try_again(std::min(end, found_.resumable - 1));
  lease_->commit_checkpoint(prefix_.tokens.first(end), 1);
  return false;
}

// An earlier checkpoint, or fewer pages, may still be had.
bool Restore::try_again(size_t limit) {
  constexpr size_t kMostAttempts = 4;
  if (limit <= resumable_ || ++attempts_ == kMostAttempts) return false;
  look_up(limit);
  return true;
}

void Restore::recall() {
  for (const std::shared_ptr<Loan>& target : std::exchange(targets_, {})) target->recall();
}

}  // namespace reprise
