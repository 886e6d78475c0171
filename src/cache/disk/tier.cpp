#include "cache/disk/tier.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <exception>
#include <thread>
#include <utility>

namespace reprise::disk {

Tier::Tier(Settings settings, std::function<void()> on_answer)
    : reprise::Tier(settings.geometry, std::move(on_answer)),
      settings_(std::move(settings)),
      folder_(settings_.cache_folder),
      store_(settings_) {
  change([this] { store_.verify(); });
}

void Tier::deposit(Deposit deposit) {
  constexpr size_t kMostWaiting = 4096;
  constexpr size_t kMostWaitingTokens = size_t{1} << 24U;
  const size_t waiting = writer_.backlog();
  if (waiting > kMostWaiting || waiting * deposit.tokens.size() > kMostWaitingTokens)
    return warn_too_slow();
  // Noting a long sequence's use takes a core for a while, which its reply needs first.
  constexpr size_t kLong = 8192;
  const std::chrono::milliseconds delay(deposit.ended && deposit.tokens.size() > kLong ? 5 : 0);
  change([this, own = std::move(deposit), due = Clock::now() + delay]() mutable {
    std::this_thread::sleep_until(due);
    const Store::Result result = store_.store(own);
    if (result == Store::Result::kRecalled) warn_too_slow();
    if (result == Store::Result::kNoRoom && no_room_.allows())
      spdlog::warn(
          "disk: there is no room for all of a conversation; raise --cache-disk, or free the disk");
  });
}

PageList Tier::list(std::string_view suffix, size_t most) const {
  std::optional<Index> index = Index::read(folder_);
  return index ? index->list(settings_, suffix, most) : PageList();
}

std::vector<Owner> Tier::deletable_owners() const {
  std::optional<Index> index = Index::read(folder_);
  return index ? index->deletable_owners() : std::vector<Owner>();
}

void Tier::pin(Pin pin) {
  if (pin.on_disk) change([this, own = std::move(pin)] { store_.pin(own); });
}

std::future<bool> Tier::erase(std::vector<Owner> owners) {
  return answer_on(
      writer_, [this, own = std::move(owners)] { return try_change([&] { store_.erase(own); }); });
}

std::future<Found> Tier::look_up(Query query) {
  return answer_on(finders_, [this, own = std::move(query)] {
    // Pages that have left RAM and are not written yet would be missed in both.
    spill().wait_until_empty(std::chrono::milliseconds(500));
    Found found;
    try {
      if (std::optional<Index> index = Index::read(folder_))
        found = disk::look_up(*index, settings_, own);
    } catch (const DatabaseDamaged& damage) {
      change([damage] { throw damage; });
    } catch (const std::exception& error) {
      if (failed_lookup_.allows()) spdlog::warn("disk: pages are not looked up: {}", error.what());
    }
    return reading_.if_faster(own, std::move(found));
  });
}

std::future<std::vector<bool>> Tier::read(std::vector<Read> reads) {
  return read_in_parallel(
      readers_, std::move(reads),
      [this](const Read& read) {
        const Address& address = read.address;
        return folder_.read(address.id, address.name, address.bytes, read.target.get());
      },
      [this](const FinishedReads& done) { finish_reading(done); }, on_answer_);
}

void Tier::finish_reading(const FinishedReads& done) {
  std::vector<Address> suspects;
  size_t bytes = 0;
  for (size_t i = 0; i < done.reads.size(); ++i) {
    if (!done.whole[i]) suspects.push_back(done.reads[i].address);
    bytes += done.reads[i].address.bytes;
  }
  // Less shows the disk's latency, and not its speed.
  constexpr size_t kLeastTimedBytes = size_t{128} << 20U;
  if (suspects.empty() && bytes >= kLeastTimedBytes) reading_.add(bytes, done.ms);
  if (suspects.empty()) return;
  change([this, suspects] {
    if (const size_t damaged = store_.remove_damaged(suspects)) {
      spdlog::warn("disk: {} damaged or missing entr{} in {} will be computed again", damaged,
                   damaged == 1 ? "y" : "ies", folder_.path().string());
    }
  });
}

// Returns whether `work` has succeeded.
bool Tier::try_change(const std::function<void()>& work) try {
  try {
    work();
    return true;
  } catch (const DatabaseDamaged& damage) {
    spdlog::warn("disk: {}, so the pages in {} are dropped", damage.what(),
                 folder_.path().string());
    store_.reset();
    return false;
  }
} catch (const std::exception& error) {
  if (failed_write_.allows()) spdlog::warn("disk: pages are not written: {}", error.what());
  return false;
}

void Tier::change(std::function<void()> work) {
  writer_.post([this, own = std::move(work)] { try_change(own); });
}

void Tier::warn_too_slow() {
  if (too_slow_.allows())
    spdlog::warn("disk: the disk does not keep up, so some pages are not written");
}

}  // namespace reprise::disk
