#include "store/pending_response.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <utility>

namespace reprise {
namespace {

template <class Work>
bool try_storing(Work work) try {
  work();
  return true;
} catch (const std::exception& error) {
  spdlog::warn("responses: one is not stored: {}", error.what());
  return false;
}

}  // namespace

PendingResponse::PendingResponse(store::Store& store, store::Key key, std::string parent,
                                 Request& request)
    : store_(store), key_(std::move(key)), parent_(std::move(parent)) {
  request.owner = is_listed(request.owner) ? owner_for(key_.id) : unlisted(owner_for(key_.id));
  if (!request.handle) return;
  const store::Key handle{{store::Kind::kHandle, key_.shelf.tenant}, *request.handle};
  try_storing([&] { store_.add_user(handle, key_.id); });
}

PendingResponse::~PendingResponse() {
  if (!is_stored_) try_storing([this] { store_.add_unstored(key_, parent_); });
}

bool PendingResponse::keep(const Json& input, const Json& response) {
  is_stored_ = try_storing([&] {
    store_.add({.key = key_,
                .parent = parent_,
                .expires = unix_seconds() + store::kLifetime,
                .head = response,
                .body = {{"input", input}, {"output", response.at("output")}}});
  });
  return is_stored_;
}

}  // namespace reprise
