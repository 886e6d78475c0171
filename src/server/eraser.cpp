#include "server/eraser.h"

#include <spdlog/spdlog.h>

#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "protocol/api.h"

namespace reprise {
namespace {

void erase_text_of(LocalModel& local, std::span<const store::Key> deleted) {
  std::vector<Owner> owners;
  std::unordered_set<std::string> requests;
  for (const store::Key& key : deleted) {
    if (key.policy().is_dependent) continue;
    owners.push_back(owner_for(key.id));
    requests.insert(record_id(key.id));
    if (key.shelf.kind == store::Kind::kHandle) local.pins.unpin_handle(key.id);
  }
  if (owners.empty()) return;
  local.observer.forget(requests);
  for (const store::Key& key : deleted) {
    if (key.policy().is_dependent) continue;
    local.observer.journal().redact(key.shelf, record_id(key.id));
    if (local.desk) local.desk->forget(record_id(key.id));
  }
  if (!local.runtime.erase(std::move(owners))) {
    throw RequestError(Fault::kUnavailable, "",
                       "the pages of a deleted response or handle are still to be erased from the "
                       "disk or Valkey; try again");
  }
}

}  // namespace

void erase_deleted(LocalModel& local) {
  local.store.drain_deletions(
      [&](std::span<const store::Key> keys) { erase_text_of(local, keys); });
}

void try_erase_deleted(LocalModel& local) try {
  erase_deleted(local);
} catch (const std::exception& error) {
  spdlog::debug("store: {}", error.what());
}

Eraser::Eraser(LocalModel& local)
    : thread_([&local] {
        try_erase_deleted(local);
        return std::chrono::milliseconds(200);
      }) {}

}  // namespace reprise
