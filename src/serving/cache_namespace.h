// Whose a request's pages are: which requests may share them, and whose deletion erases them.
#pragma once

#include <string>

#include "base/digest.h"
#include "chat/request.h"

namespace reprise {

/// How all of a tenant's namespaces end.
inline std::string namespace_suffix(const std::string& tenant) {
  return sha256_hex(tenant);
}

/// The namespace, in every tier, of a tenant's requests with this salt.
inline std::string cache_namespace_of(const std::string& tenant, const std::string& salt) {
  return sha256_hex(sha256_hex(tenant) + salt) + namespace_suffix(tenant);
}

/// The owner of a request's pages and record. A request that cannot be deleted would keep the text
/// of a handle that it names for good, so the handle owns what it leaves.
inline Owner page_owner(const Request& request) {
  if (!request.handle || is_deletable(request.owner)) return request.owner;
  const Owner handle = owner_for(*request.handle);
  return is_listed(request.owner) ? handle : unlisted(handle);
}

}  // namespace reprise
