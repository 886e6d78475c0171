#pragma once

#include <string>

#include "http/server.h"

namespace reprise {

/// A digest of the provider's keys that a request has, in whichever headers or in the query. It is
/// empty where a key of ours has named the tenant, or the request has no key at all.
std::string sender_of(const HttpRequest& http);

/// The sender of a request that has only this key.
std::string sender_with_key(const std::string& key);

}  // namespace reprise
