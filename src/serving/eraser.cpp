#include "serving/eraser.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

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

void try_to(const std::function<void()>& erase) try {
  erase();
} catch (const std::exception& error) {
  spdlog::debug("store: {}", error.what());
}

}  // namespace

Eraser::Eraser(Services& services, ModelRegistry& models)
    : services_(services), models_(models), thread_([this] {
        if (Clock::now() >= orphans_due_) {
          orphans_due_ = Clock::now() + std::chrono::hours(1);
          try_to([&] { models_.with_loaded(std::bind_front(&Eraser::erase_orphans, this)); });
        }
        try_to([&] { erase_deleted(); });
        return std::chrono::milliseconds(200);
      }) {}

void Eraser::erase_deleted() {
  models_.with_loaded([&](Loaded models) {
    services_.store.drain_deletions(places(models),
                                    std::bind_front(&Eraser::erase_text_of, this, models));
  });
}

bool Eraser::remove(const store::Key& key) {
  const bool was_there = services_.store.remove(key);
  // The tiers are reached through a chat model, and any one erases the pages of all.
  bool reaches_tiers = false;
  models_.with_loaded([&](Loaded models) { reaches_tiers = !models.empty(); });
  ModelRegistry::Lease lease;
  if (was_there && !reaches_tiers)
    try_to([&] { lease = models_.acquire("", ModelKind::kChat, [] { return false; }); });
  try_to([&] { erase_deleted(); });
  return was_there;
}

void Eraser::erase_text_of(Loaded models, std::span<const store::Deletion> all) {
  auto deletions = all | std::views::filter([](const store::Deletion& deletion) {
                     return !deletion.key.policy().is_dependent;
                   });
  std::vector<Owner> owners;
  for (const store::Deletion& deletion : deletions)
    std::ranges::copy(owners_erased_by(deletion), std::back_inserter(owners));
  if (owners.empty()) return;
  for (ServedModel* served : models) served->telemetry.forget(owners);
  services_.telemetry.remove_histories();
  for (const store::Deletion& deletion : deletions) {
    const store::Key& key = deletion.key;
    if (key.shelf.kind == store::Kind::kHandle) {
      for (ServedModel* served : models) served->pins.unpin_handle(key.id);
    }
    services_.telemetry.redact(key.shelf, record_id(key.id), owners_erased_by(deletion));
    if (services_.semantic_cache) services_.semantic_cache->forget(record_id(key.id));
  }
  for (ServedModel* served : models) {
    if (served->runtime.erase(owners)) continue;
    throw RequestError(Fault::kUnavailable, "",
                       "the pages of a deleted response or handle are still to be erased from the "
                       "disk or Valkey; try again");
  }
}

// Where this process erases. Another, started with other flags, may reach more.
std::vector<std::string> Eraser::places(Loaded models) const {
  std::vector<std::string> places{"ram"};  // All of this process's memory, a GPU's too.
  for (const ServedModel* served : models) {
    for (const Tier* tier : served->runtime.tiers()) {
      if (std::ranges::count(places, tier->name()) == 0) places.emplace_back(tier->name());
    }
  }
  if (services_.telemetry.uses_disk()) places.emplace_back("ledger");
  if (services_.semantic_cache) places.emplace_back("answers");
  return places;
}

// A request that is still running has no item either. It offers its pages again when it ends.
void Eraser::erase_orphans(Loaded models) {
  insight::Ledger& ledger = services_.telemetry.ledger();
  if (const std::vector<Owner> orphans = services_.store.orphans(ledger.deletable_owners());
      !orphans.empty()) {
    for (ServedModel* served : models) served->telemetry.forget(orphans);
    services_.telemetry.remove_histories();
    ledger.redact("", orphans);
  }
  for (const ServedModel* served : models) {
    for (Tier* tier : served->runtime.tiers()) {
      std::vector<Owner> orphans = services_.store.orphans(tier->deletable_owners());
      if (!orphans.empty()) tier->erase(std::move(orphans));
    }
  }
}

}  // namespace reprise
