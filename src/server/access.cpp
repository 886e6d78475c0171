#include "server/access.h"

#include <arpa/inet.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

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
    : allows_any_name_(options.allow_no_key) {
  for (const std::string& key : options.keys)
    add_key(trim(key), "key " + sha256_hex(trim(key)), "--api-key");
  if (!options.keys_file.empty()) read_keys_file(options.keys_file);
  if (!options.admin_key.empty()) {
    admin_digest_ = sha256_hex(trim(options.admin_key));
    // By itself it locks nobody out.
    if (!tenants_.empty() && !tenants_.contains(admin_digest_))
      add_key(trim(options.admin_key), kAdmin, "--admin-key");
  }
  if (tenants_.empty() && !options.allow_no_key && !is_loopback(host)) {
    throw Error(
        "--host {} would let anyone on the network in; add --api-key, or --allow-no-key if you "
        "mean that",
        host);
  }
}

void Access::add_key(std::string_view key, const std::string& tenant, const std::string& where) {
  if (key.empty() || std::ranges::any_of(key, [](char c) { return c <= ' ' || c > '~'; })) {
    throw Error("{}: a key must be one or more ASCII characters, with no spaces", where);
  }
  if (tenants_.try_emplace(sha256_hex(key), tenant).first->second != tenant) {
    throw Error("{}: a key there belongs to another tenant already", where);
  }
}

void Access::read_keys_file(const std::string& path) {
  std::istringstream lines(std::string(without_byte_order_mark(MappedFile(path).text())));
  size_t keys = 0;
  size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string where = fmt::format("{} line {}", path, ++number);
    if (trim(line).find('\r') != std::string_view::npos)
      throw Error("{}: lines must end in LF or CRLF", where);
    std::istringstream words(line);
    std::string name;
    if (!(words >> name) || name.starts_with('#')) continue;
    const size_t before = keys;
    for (std::string key; words >> key && !key.starts_with('#'); ++keys)
      add_key(key, "name " + name, where);
    if (keys == before) throw Error("{}: write a tenant's name, a space and its key", where);
  }
  // Serving with no key would be the opposite of what was asked.
  if (keys == 0) throw Error("{} has no keys", path);
}

std::vector<std::string> Access::tenants() const {
  std::set<std::string> names;
  for (const auto& [key, tenant] : tenants_) names.insert(tenant);
  names.erase(kAdmin);
  if (names.empty()) names.emplace();
  return {names.begin(), names.end()};
}

bool Access::is_admin(const Caller& caller) const {
  return !admin_digest_.empty() &&
         (sha256_hex(bearer_token(caller.authorization)) == admin_digest_ ||
          sha256_hex(trim(caller.api_key)) == admin_digest_);
}

std::string Access::tenant_of(const Caller& caller) const {
  if (!tenants_.empty()) {
    for (const std::string_view key : {bearer_token(caller.authorization), trim(caller.api_key)}) {
      if (const auto known = tenants_.find(sha256_hex(key)); known != tenants_.end())
        return known->second;
    }
    const bool has_none = caller.authorization.empty() && caller.api_key.empty();
    throw RequestError(
        Fault::kUnauthenticated, "", "{}; send it as '{}'",
        has_none ? "this server needs an API key" : "the API key is not one of this server's",
        caller.key_form);
  }
  if (!allows_any_name_ && !is_own_name(caller.host)) {
    throw RequestError(
        Fault::kForbidden, "",
        "with no --api-key or --allow-no-key, this server does not answer to the name {}",
        excerpt(caller.host));
  }
  const std::string origin = lowercase(caller.origin);
  if (!origin.empty() && origin != "http://" + lowercase(caller.host) &&
      origin != "https://" + lowercase(caller.host)) {
    throw RequestError(Fault::kForbidden, "",
                       "with no --api-key, this server does not answer pages from {}",
                       excerpt(caller.origin));
  }
  return "";
}

std::string tenant_label(const std::string& tenant) {
  constexpr size_t kDigits = 16;
  return tenant.starts_with("key ") ? "key " + sha256_hex(tenant).substr(0, kDigits) : tenant;
}

}  // namespace reprise
