#include "http/access.h"

#include <arpa/inet.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "http/keys_file.h"

namespace reprise {
namespace {

bool is_loopback(const std::string& host) {
  in_addr four{};
  in6_addr six{};
  if (inet_pton(AF_INET, host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24U == 127;
  if (inet_pton(AF_INET6, host.c_str(), &six) == 1) return IN6_IS_ADDR_LOOPBACK(&six);
  return lowercase(host) == "localhost";
}

// A page can have its own site's name resolve to this machine, and is then of the same origin as we
// are. It cannot be served from an address or from one of these names.
bool is_own_name(const std::string& host_header) {
  const std::string name = lowercase(host_header.substr(0, host_header.find(':')));
  in_addr address{};
  return name.empty() || name.starts_with('[') || inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         name == "localhost" || name.ends_with(".localhost") || name == "host.docker.internal";
}

constexpr const char* kAdmin = "admin";

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  return lowercase(authorization).starts_with(kScheme) ? trim(authorization.substr(kScheme.size()))
                                                       : "";
}

}  // namespace

Access::Access(const AccessOptions& options, const std::string& host)
    : options_(options),
      // By itself, the admin's key locks nobody out.
      needs_key_(!options.keys.empty() || !options.keys_file.empty()),
      admin_digest_(options.admin_key.empty() ? "" : sha256_hex(trim(options.admin_key))),
      tenants_(read_tenants(false)) {
  if (!needs_key_ && !options.allow_no_key && !is_loopback(host)) {
    throw Error(
        "--host {} would let anyone on the network in; add --api-key, or --allow-no-key if you "
        "mean that",
        host);
  }
  for (std::string& origin : options_.cors_origins) {
    origin = lowercase(origin.substr(0, origin.size() - (origin.ends_with('/') ? 1 : 0)));
    if (origin == "*" && !needs_key_ && !options.allow_no_key) {
      throw Error(
          "--cors-origin '*' would let any web page in; add --api-key, or --allow-no-key if you "
          "mean that");
    }
    if (origin != "*" &&
        (origin.find("://") == origin.npos || std::ranges::count(origin, '/') != 2))
      throw Error("--cors-origin {} is no origin; write one like http://localhost:5173", origin);
  }
}

std::string tenant_of_key(std::string_view key) {
  return "key " + sha256_hex(trim(key));
}

Access::Tenants Access::read_tenants(bool may_revoke_all) const {
  Tenants tenants;
  const auto add = [&](std::string_view key, const std::string& tenant, const std::string& where) {
    if (key.empty() || std::ranges::any_of(key, [](char c) { return c <= ' ' || c > '~'; }))
      throw Error("{}: a key must be one or more ASCII characters, with no spaces", where);
    if (tenants.try_emplace(sha256_hex(key), tenant).first->second != tenant)
      throw Error("{}: a key there belongs to another tenant already", where);
  };
  for (const std::string& key : options_.keys) add(trim(key), tenant_of_key(key), "--api-key");
  if (!options_.keys_file.empty()) {
    const std::vector<KeyEntry> entries = read_keys_file(options_.keys_file);
    if (entries.empty() && !may_revoke_all) throw Error("{} has no keys", options_.keys_file);
    for (const KeyEntry& entry : entries) add(entry.key, "name " + entry.tenant, entry.where);
  }
  if (needs_key_ && !admin_digest_.empty() && !tenants.contains(admin_digest_))
    add(trim(options_.admin_key), kAdmin, "--admin-key");
  return tenants;
}

size_t Access::reload() {
  Tenants tenants = read_tenants(true);
  const std::scoped_lock lock(mutex_);
  tenants_ = std::move(tenants);
  ++reloads_;
  return tenants_.size();
}

std::optional<std::string> Access::find_tenant(const Caller& caller) const {
  for (const std::string_view key : {bearer_token(caller.authorization), trim(caller.api_key)}) {
    const std::string digest = sha256_hex(key);
    const std::scoped_lock lock(mutex_);
    if (const auto known = tenants_.find(digest); known != tenants_.end()) return known->second;
  }
  return std::nullopt;
}

std::function<bool()> Access::revocation_test(Caller caller, std::string tenant) const {
  return [this, caller = std::move(caller), tenant = std::move(tenant), checked = uint64_t{0},
          is_revoked = false]() mutable {
    if (const uint64_t reloads = reloads_; std::exchange(checked, reloads) != reloads)
      is_revoked |= find_tenant(caller) != tenant;
    return is_revoked;
  };
}

std::vector<std::string> Access::tenants() const {
  std::set<std::string> names;
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, tenant] : tenants_) names.insert(tenant);
  names.erase(kAdmin);
  if (names.empty()) names.emplace();
  return {names.begin(), names.end()};
}

bool Access::allows_origin(const std::string& origin) const {
  return !origin.empty() &&
         std::ranges::any_of(options_.cors_origins, [&](const std::string& each) {
           return each == "*" || each == lowercase(origin);
         });
}

bool Access::is_admin(const Caller& caller) const {
  return !admin_digest_.empty() &&
         (sha256_hex(bearer_token(caller.authorization)) == admin_digest_ ||
          sha256_hex(trim(caller.api_key)) == admin_digest_);
}

std::string Access::tenant_of(const Caller& caller) const {
  if (needs_key_) {
    if (std::optional<std::string> tenant = find_tenant(caller)) return std::move(*tenant);
    const bool has_none = caller.authorization.empty() && caller.api_key.empty();
    throw RequestError(
        Fault::kUnauthenticated, "", "{}; send it as '{}'",
        has_none ? "this server needs an API key" : "the API key is not one of this server's",
        caller.key_form);
  }
  if (!options_.allow_no_key && !is_own_name(caller.host)) {
    throw RequestError(
        Fault::kForbidden, "",
        "with no --api-key or --allow-no-key, this server does not answer to the name {}",
        excerpt(caller.host));
  }
  const std::string origin = lowercase(caller.origin);
  if (!origin.empty() && !allows_origin(origin) && origin != "http://" + lowercase(caller.host) &&
      origin != "https://" + lowercase(caller.host)) {
    throw RequestError(
        Fault::kForbidden, "",
        "with no --api-key or --cors-origin, this server does not answer pages from {}",
        excerpt(caller.origin));
  }
  return "";
}

}  // namespace reprise
