#include "cache/disk/change.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/machine.h"

namespace reprise::disk {

Change::Change(const Folder& folder, Demand& demand, const Settings& settings, Totals& totals)
    : folder_(folder),
      demand_(demand),
      totals_(totals),
      index_(Index::write(folder)),
      budget_(settings.budget) {
  const std::filesystem::space_info disk = std::filesystem::space(folder.path());
  const size_t room = index_.footprint() + disk.available;
  if (settings.budget_grows) budget_ = std::max(budget_, default_budget_of(room));
  budget_ = std::min(budget_, room - std::min(room, disk_margin(disk.capacity)));
  demand_.catch_up(index_.clock());
  index_.expire_pins(unix_seconds());
  if (index_.limit_pins(budget_ / 2))
    spdlog::warn("disk: handles would take over half of the budget, so some are not pinned there");
}

bool Change::make_room(size_t bytes) {
  if (bytes > budget_) return false;
  while (!fits(bytes)) {
    if (!evict()) return false;
  }
  return true;
}

void Change::commit() {
  totals_.used_bytes = index_.footprint();
  totals_.budget = budget_;
  index_.commit(demand_.now());
}

bool Change::evict() {
  std::optional<Entry> victim = std::exchange(next_, {});
  if (!victim || protected_.contains(victim->id) || index_.has_pages_after(victim->key))
    victim = least_wanted();
  while (victim && (inherit(*victim) || index_.set_aside_if_pinned(*victim)))
    victim = least_wanted();
  if (!victim) return false;
  for (const Entry& checkpoint : index_.checkpoints_after(victim->key)) remove(checkpoint);
  remove(*victim);
  ++totals_.evictions;
  if (victim->checkpoint) return true;
  for (const PageUse& mark : index_.add_ghost(*victim)) demand_.forget(mark);
  next_ = index_.find(victim->parent);
  if (next_ &&
      (next_->mark.last_used != victim->mark.last_used || next_->mark.kind != victim->mark.kind))
    next_.reset();
  return true;
}

void Change::remove(const Entry& entry) {
  folder_.remove(entry.id);
  index_.remove(entry);
  next_.reset();
}

void Change::erase(Owner owner) {
  std::vector<Entry> owned = index_.owned_by(owner);
  std::unordered_map<Key, Entry*> pages;
  std::unordered_map<Key, size_t> unsettled_children;
  for (Entry& entry : owned) {
    if (entry.checkpoint) continue;
    pages[entry.key] = &entry;
    ++unsettled_children[entry.parent];
  }
  // From the leaves up, so that a page's heir is never the deleted owner.
  std::vector<Entry*> ready;
  for (const auto& [key, page] : pages) {
    if (!unsettled_children.contains(key)) ready.push_back(page);
  }
  const auto reassign_or_erase = [&](Entry& entry, std::optional<Owner> heir) {
    if (heir) return index_.set_owner(entry, *heir);
    remove(entry);
  };
  while (!ready.empty()) {
    Entry& page = *ready.back();
    ready.pop_back();
    reassign_or_erase(page, index_.heir_after(page.key));
    if (--unsettled_children[page.parent] == 0 && pages.contains(page.parent))
      ready.push_back(pages[page.parent]);
  }
  for (Entry& checkpoint : owned) {
    if (!checkpoint.checkpoint) continue;
    const std::optional<Entry> last =
        checkpoint.tokens.empty() ? index_.find(checkpoint.parent)
                                  : index_.closest_page(checkpoint.parent, checkpoint.tokens);
    const bool is_reached = last && starts_with(last->tokens, checkpoint.tokens);
    reassign_or_erase(checkpoint, is_reached ? std::optional(last->owner) : std::nullopt);
  }
}

bool Change::inherit(Entry& leaf) {
  if (leaf.checkpoint || Demand::is_fork(leaf.mark)) return false;
  const std::optional<Entry> parent = index_.find(leaf.parent);
  if (!parent || !Demand::is_fork(parent->mark) || index_.has_pages_after(leaf.parent, leaf.id))
    return false;
  demand_.forget(std::exchange(leaf.mark, parent->mark));
  index_.set_mark(leaf);
  return true;
}

std::optional<Entry> Change::least_wanted() {
  std::optional<Entry> least;
  double least_worth = std::numeric_limits<double>::infinity();
  for (const bool newest : {false, true}) {
    for (Entry& entry : index_.candidates(newest, protected_)) {
      const double worth = demand_.worth(entry.mark) * entry.cost * (newest ? kNewestMargin : 1);
      if (least && worth >= least_worth) continue;
      least_worth = worth;
      least = std::move(entry);
    }
  }
  return least;
}

}  // namespace reprise::disk
