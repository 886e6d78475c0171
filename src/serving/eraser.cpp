#include "serving/eraser.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "protocol/api.h"

namespace reprise {
namespace {

std::vector<Owner> owners_erased_by(const store::Deletion& deletion) {
  std::vector<Owner> owners;
  const auto add = [&](const std::string& id) {
    owners.insert(owners.end(), {owner_for(id), unlisted(owner_for(id))});
  };
  add(deletion.key.id);
  for (const std::string& user : deletion.users) add(user);
  return owners;
}

void erase_text_of(LocalModel& local, std::span<const store::Deletion> all) {
  auto deletions = all | std::views::filter([](const store::Deletion& deletion) {
                     return !deletion.key.policy().is_dependent;
                   });
  std::vector<Owner> owners;
  for (const store::Deletion& deletion : deletions)
    std::ranges::copy(owners_erased_by(deletion), std::back_inserter(owners));
  if (owners.empty()) return;
  local.observer.forget(owners);
  for (const store::Deletion& deletion : deletions) {
    const store::Key& key = deletion.key;
    if (key.shelf.kind == store::Kind::kHandle) local.pins.unpin_handle(key.id);
    local.observer.journal().redact(key.shelf, record_id(key.id), owners_erased_by(deletion));
    if (local.desk) local.desk->forget(record_id(key.id));
  }
  if (!local.runtime.erase(owners)) {
    throw RequestError(Fault::kUnavailable, "",
                       "the pages of a deleted response or handle are still to be erased from the "
                       "disk or Valkey; try again");
  }
}

// Where this server erases. Another, started with other flags, may reach more.
std::vector<std::string> places_of(LocalModel& local) {
  std::vector<std::string> places{"ram"};  // All of this process's memory, a GPU's too.
  for (const Tier* tier : local.runtime.tiers()) {
    if (tier->name() != places.front()) places.emplace_back(tier->name());
  }
  if (local.observer.journal().uses_disk()) places.emplace_back("ledger");
  if (local.desk) places.emplace_back("answers");
  return places;
}

// A request that is still running has no item either. It offers its pages again when it ends.
void erase_orphans(LocalModel& local) {
  insight::Ledger& ledger = local.observer.journal().ledger();
  if (const std::vector<Owner> orphans = local.store.orphans(ledger.deletable_owners());
      !orphans.empty()) {
    local.observer.forget(orphans);
    ledger.redact("", orphans);
  }
  disk::Tier* disk = local.runtime.disk();
  if (disk == nullptr) return;
  if (std::vector<Owner> orphans = local.store.orphans(disk->deletable_owners()); !orphans.empty())
    disk->erase(std::move(orphans));
}

void try_to(void (*erase)(LocalModel&), LocalModel& local) try {
  erase(local);
} catch (const std::exception& error) {
  spdlog::debug("store: {}", error.what());
}

}  // namespace

void erase_deleted(LocalModel& local) {
  local.store.drain_deletions(places_of(local), [&](std::span<const store::Deletion> deletions) {
    erase_text_of(local, deletions);
  });
}

bool delete_and_erase(LocalModel& local, const store::Key& key) {
  const bool was_there = local.store.remove(key);
  try_to(erase_deleted, local);
  return was_there;
}

Eraser::Eraser(LocalModel& local)
    : thread_([this, &local] {
        if (Clock::now() >= orphans_due_) {
          orphans_due_ = Clock::now() + std::chrono::hours(1);
          try_to(erase_orphans, local);
        }
        try_to(erase_deleted, local);
        return std::chrono::milliseconds(200);
      }) {}

}  // namespace reprise
