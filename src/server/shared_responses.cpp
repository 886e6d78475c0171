#include "server/shared_responses.h"

#include <utility>
#include <vector>

#include "base/clock.h"

namespace reprise {
namespace {

constexpr const char* kResponseKind = "response";
constexpr const char* kFollowedKind = "followed";

}  // namespace

SharedResponses::SharedResponses(const std::filesystem::path& cache_folder, SharedState shared)
    : store_(cache_folder, unix_seconds), shared_(std::move(shared)) {}

void SharedResponses::add(const std::string& tenant, const Json& input, const Json& response) {
  store_.add(tenant, input, response);
  if (!shared_.exists()) return;
  if (const std::optional<Json> row = store_.row(tenant, response.at("id"))) publish(tenant, *row);
}

std::optional<Json> SharedResponses::find(const std::string& tenant, const std::string& id) {
  follow(tenant, id);
  std::optional<Json> found = store_.find(tenant, id);
  if (!found) shared_.doubt_absence(kResponseKind);
  return found;
}

std::optional<Json> SharedResponses::history(const std::string& tenant, const std::string& id) {
  follow(tenant, id);
  std::optional<Json> found = store_.history(tenant, id);
  if (!found) shared_.doubt_absence(kResponseKind);
  return found;
}

// Its items stay only if a later response follows it, on any worker.
bool SharedResponses::remove(const std::string& tenant, const std::string& id) {
  if (!find(tenant, id)) return false;
  std::optional<Json> row = store_.row(tenant, id);
  if (!store_.remove(tenant, id) || !row) return false;
  (*row)["response"] = nullptr;
  if (!shared_.find({kFollowedKind, tenant}, id) && !store_.row(tenant, id)) *row = nullptr;
  shared_.bury({kResponseKind, tenant}, id, *row, ResponseStore::kLifetime);
  return true;
}

void SharedResponses::publish(const std::string& tenant, const Json& row) const {
  shared_.put({kResponseKind, tenant}, row.at("id"), row, ResponseStore::kLifetime,
              SharedState::Put::kIfNew);
  if (const std::string previous = row.at("previous"); !previous.empty())
    shared_.put({kFollowedKind, tenant}, previous, true, ResponseStore::kLifetime);
}

// Brings the copy here up to date, or Valkey's if that has none.
void SharedResponses::follow(const std::string& tenant, const std::string& id) {
  if (!shared_.is_up()) return;
  std::optional<Json> row = shared_.find({kResponseKind, tenant}, id);
  if (row && member(*row, "response").is_null()) {
    store_.remove(tenant, id);
    return;
  }
  // Valkey loses a conversation from its start.
  const std::string first = store_.first_before(id);
  if (!row || (!first.empty() && first != id && !shared_.find({kResponseKind, tenant}, first))) {
    for (row = store_.row(tenant, id); row && shared_.is_up();
         row = store_.row(tenant, row->at("previous")))
      publish(tenant, *row);
    return;
  }
  std::vector<Json> lacking;
  while (!store_.row(tenant, row->at("id"))) {
    const std::string previous = lacking.emplace_back(std::move(*row)).at("previous");
    if (previous.empty() || store_.row(tenant, previous)) break;
    row = shared_.find({kResponseKind, tenant}, previous);
    // Part of a conversation would be a wrong one.
    if (!row || row->is_null()) return;
  }
  if (!lacking.empty()) store_.put(tenant, lacking);
}

}  // namespace reprise
