#include "server/shared_handles.h"

#include <set>

#include "base/clock.h"

namespace reprise {
namespace {

constexpr const char* kHandleKind = "handle";
// Longer than any handle, so that a deletion outlasts all copies, and Valkey evicts pages first.
constexpr int64_t kSharedHandleSeconds = int64_t{31} * 86'400;

}  // namespace

SharedHandles::SharedHandles(const std::filesystem::path& cache_folder, SharedState shared)
    : store_(cache_folder, unix_seconds), shared_(std::move(shared)) {}

void SharedHandles::add(const std::string& tenant, const Handle& handle,
                        const std::function<void(const std::vector<Handle>&)>& admit) const {
  follow_all(tenant);
  store_.add(tenant, handle, admit);
  publish(tenant, handle);
}

std::optional<Handle> SharedHandles::find(const std::string& tenant, const std::string& id) const {
  follow(tenant, id);
  std::optional<Handle> handle = store_.find(tenant, id);
  if (!handle) shared_.doubt_absence(kHandleKind);
  return handle;
}

std::vector<Handle> SharedHandles::list(const std::string& tenant) const {
  follow_all(tenant);
  return store_.list(tenant);
}

std::optional<Handle> SharedHandles::set_expiry(const std::string& tenant, const std::string& id,
                                                int64_t expires_at) const {
  follow(tenant, id);
  std::optional<Handle> handle = store_.set_expiry(tenant, id, expires_at);
  if (handle) publish(tenant, *handle);
  if (!handle) shared_.doubt_absence(kHandleKind);
  return handle;
}

bool SharedHandles::remove(const std::string& tenant, const std::string& id) const {
  const std::optional<Json> shared = shared_.find({kHandleKind, tenant}, id);
  const bool had_copy = store_.remove(tenant, id);
  const bool was_there =
      shared ? !shared->is_null() && shared->at("expires_at") > unix_seconds() : had_copy;
  if (was_there) shared_.bury({kHandleKind, tenant}, id, nullptr, kSharedHandleSeconds);
  if (!was_there) shared_.doubt_absence(kHandleKind);
  return was_there;
}

void SharedHandles::publish(const std::string& tenant, const Handle& handle) const {
  shared_.put({kHandleKind, tenant}, handle.id, handle.json(), kSharedHandleSeconds,
              SharedState::Put::kListed);
}

// Brings the copy here up to date, or Valkey's if that has none.
void SharedHandles::follow(const std::string& tenant, const std::string& id) const {
  if (!shared_.is_up()) return;
  const std::optional<Json> shared = shared_.find({kHandleKind, tenant}, id);
  if (shared && (shared->is_null() || shared->at("expires_at") <= unix_seconds())) {
    store_.remove(tenant, id);
    shared_.unlist({kHandleKind, tenant}, id);
    return;
  }
  const std::optional<Handle> copy = store_.find(tenant, id);
  if (shared && (!copy || copy->expires_at != shared->at("expires_at")))
    store_.put(tenant, Handle::from(id, *shared));
  if (!shared && copy && shared_.is_up()) publish(tenant, *copy);
}

void SharedHandles::follow_all(const std::string& tenant) const {
  if (!shared_.is_up()) return;
  std::set<std::string> ids;
  for (std::string& id : shared_.list({kHandleKind, tenant})) ids.insert(std::move(id));
  for (const Handle& handle : store_.list(tenant)) ids.insert(handle.id);
  for (const std::string& id : ids) follow(tenant, id);
}

}  // namespace reprise
