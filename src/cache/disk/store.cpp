#include "cache/disk/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/clock.h"
#include "cache/disk/change.h"

namespace reprise::disk {
namespace {

// An entry whose file is to be written.
struct Write {
  Entry entry;
  Name name;
  std::shared_ptr<Loan> bytes;
  bool is_new = true;
};

// Enters one deposit in the index.
class Placement {
 public:
  Placement(Change& change, Demand& demand, const Settings& settings, const Deposit& deposit)
      : change_(change),
        index_(change.index()),
        demand_(demand),
        geometry_(settings.geometry),
        deposit_(deposit),
        names_(name_chain(root_name(settings.kv_fingerprint, deposit.cache_namespace),
                          deposit.tokens, geometry_.page.tokens)) {}

  Key root() const { return key_of(names_.front()); }

  // False if there is no room for it.
  bool place(Deposit::Item item) {
    const auto [checkpoint, whole, own, name, is_last] =
        deposit_.place_of(item, names_, geometry_.page.tokens);
    if (std::optional<Entry> known = index_.find(key_of(name))) {
      index_.set_owner(*known, claim(known->owner, deposit_.owner, is_last));
      keep(*known);
      if (item.fresh) writes.push_back({*known, name, std::move(item.bytes), false});
      return true;
    }
    // If its parent was lost, it is offered again with that one when its sequence ends.
    const std::optional<Entry> parent = index_.find(key_of(names_[whole]));
    if (whole > 0 && !parent) return true;
    if (parent) change_.protect(*parent);

    Entry entry{.key = key_of(name),
                .parent = key_of(names_[whole]),
                .root = root(),
                .checkpoint = checkpoint,
                .tokens = {own.begin(), own.end()},
                .footprint = Folder::footprint(item.bytes->bytes()),
                .cost = cost_of(item, own.size()),
                .mark = {.last_used = demand_.now()},
                .owner = deposit_.owner};
    if (!checkpoint) {
      const std::optional<Entry> longer = index_.closest_page(entry.parent, own);
      if (longer && starts_with(longer->tokens, own)) {
        keep(*longer);
        return true;
      }
      std::optional<PageUse> before = index_.take_ghost(entry.key);
      if (const std::optional<Entry> shorter = index_.longest_prefix(entry.parent, false, own)) {
        before = shorter->mark;
        change_.remove(*shorter);
      }
      entry.mark = demand_.arrive(parent ? parent->mark : PageUse(), before);
    }
    if (!change_.make_room(entry.footprint)) return false;
    index_.add(entry);
    keep(entry);
    writes.push_back({std::move(entry), name, std::move(item.bytes)});
    return true;
  }

  // A checkpoint that the sequence resumed from or made is wanted as much as its last page.
  void renew_marks() {
    if (pages_.empty()) return;
    std::vector<PageUse*> marks(pages_.size());
    std::ranges::transform(pages_, marks.begin(), [](Entry& page) { return &page.mark; });
    demand_.use(marks, pages_.back().tokens.size() < geometry_.page.tokens);
    for (const Entry& page : pages_) index_.set_mark(page);
    for (Entry& checkpoint : checkpoints_) {
      const auto parent = std::ranges::find(pages_, checkpoint.parent, &Entry::key);
      checkpoint.mark = (parent != pages_.end() ? *parent : pages_.front()).mark;
      index_.set_mark(checkpoint);
    }
  }

  std::vector<Write> writes;

 private:
  void keep(const Entry& entry) {
    change_.protect(entry);
    (entry.checkpoint ? checkpoints_ : pages_).push_back(entry);
  }

  // In passes over a byte of weights for each byte stored, so that models can be compared.
  double cost_of(const Deposit::Item& item, size_t tokens) const {
    const PageShape page = geometry_.page;
    const double unit = static_cast<double>((geometry_.weight_bytes + 1) * page.tokens) /
                        static_cast<double>(page.bytes);
    if (item.demand == 0) return unit * geometry_.page_cost(tokens, item.position);
    // It may be all that makes its pages usable, but it is not to outlast them by much.
    constexpr double kMost = 1.5;
    const double saved = item.demand * static_cast<double>(page.pages_for(item.position)) /
                         static_cast<double>(geometry_.checkpoint_pages(item.position));
    return unit * geometry_.page_cost(page.tokens, item.position) * std::min(saved, kMost);
  }

  Change& change_;
  Index& index_;
  Demand& demand_;
  const Geometry& geometry_;
  const Deposit& deposit_;
  std::vector<Name> names_;
  std::vector<Entry> pages_;
  std::vector<Entry> checkpoints_;
};

}  // namespace

Store::Store(const Settings& settings)
    : settings_(settings),
      folder_(settings.cache_folder),
      demand_(settings.budget / Folder::footprint(settings.geometry.page.bytes),
              settings.geometry.checkpoint.needed()) {}

Store::Result Store::store(Deposit& deposit) {
  const FolderLock lock = folder_.lock();
  Result result = Result::kStored;
  std::vector<Write> writes;
  {
    Change change(folder_, demand_, settings_, totals_);
    Placement placement(change, demand_, settings_, deposit);
    for (Deposit::Item& item : deposit.items) {
      if (!placement.place(std::move(item))) result = Result::kNoRoom;
    }
    if (deposit.ended) placement.renew_marks();
    change.index().label(placement.root(), settings_, deposit.cache_namespace, unix_seconds());
    change.commit();
    writes = std::move(placement.writes);
  }

  size_t written = 0;
  const auto withdraw_the_rest = [&] {
    Change change(folder_, demand_, settings_, totals_);
    for (const Write& write : std::views::reverse(std::span(writes).subspan(written))) {
      if (write.is_new) change.remove(write.entry);
    }
    change.commit();
  };
  try {
    for (; written < writes.size(); ++written) {
      const auto& [entry, name, bytes, is_new] = writes[written];
      if (is_new || !folder_.read(entry.id, name, bytes->bytes(), nullptr)) {
        if (!folder_.write(entry.id, name, *bytes)) break;
      }
      writes[written].bytes.reset();
    }
  } catch (const Error&) {
    withdraw_the_rest();
    throw;
  }
  if (written == writes.size()) return result;
  withdraw_the_rest();
  return Result::kRecalled;
}

void Store::pin(const Pin& pin) {
  const FolderLock lock = folder_.lock();
  Change change(folder_, demand_, settings_, totals_);
  if (pin.until == 0) {
    change.index().unpin(pin.id);
  } else {
    const size_t page_tokens = settings_.geometry.page.tokens;
    const std::vector<Name> names = name_chain(
        root_name(settings_.kv_fingerprint, pin.cache_namespace), pin.tokens, page_tokens);
    const Geometry& geometry = settings_.geometry;
    const size_t bytes =
        (geometry.page.pages_for(pin.tokens.size()) * Folder::footprint(geometry.page.bytes)) +
        geometry.checkpoint.bytes_at(pin.tokens.size());
    change.index().pin(pin.id, key_of(names.front()), key_of(names.back()),
                       TokenSpan(pin.tokens).last(pin.tokens.size() % page_tokens), pin.until,
                       bytes);
  }
  change.commit();
}

void Store::erase(std::span<const Owner> owners) {
  if (!folder_.has_entries()) return;
  const FolderLock lock = folder_.lock();
  Change change(folder_, demand_, settings_, totals_);
  for (const Owner owner : owners) change.erase(owner);
  change.commit();
}

size_t Store::remove_damaged(std::span<const Address> suspects) {
  const FolderLock lock = folder_.lock();
  Change change(folder_, demand_, settings_, totals_);
  size_t damaged = 0;
  for (const Address& suspect : suspects) {
    const std::optional<Entry> entry = change.index().find(key_of(suspect.name));
    // It may have been evicted, or still been on its way, when it was read.
    if (!entry || folder_.read(entry->id, suspect.name, suspect.bytes, nullptr)) continue;
    ++damaged;
    change.remove(*entry);
  }
  change.commit();
  return damaged;
}

void Store::verify() {
  const FolderLock lock = folder_.lock();
  Index::write(folder_).check();
  if (Index::write(folder_).has_only_others(settings_)) {
    spdlog::warn(
        "disk: the pages of {} are of other weights, another engine or KV type, and will miss",
        settings_.model);
  }
  // In small transactions, since each is held in memory and stops readers while it commits.
  for (bool more = true; more;) {
    constexpr size_t kAtOnce = 1024;
    Change change(folder_, demand_, settings_, totals_);
    for (size_t count = 0; more && count < kAtOnce; ++count)
      more = !change.fits(0) && change.evict();
    change.commit();
  }
}

void Store::reset() {
  const FolderLock lock = folder_.lock();
  folder_.wipe();
}

}  // namespace reprise::disk
