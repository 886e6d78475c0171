#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace reprise {

struct AccessOptions {
  /// Each is a tenant of its own.
  std::vector<std::string> keys;
  /// Lines of a tenant's name and one or more of its keys.
  std::string keys_file;
  /// Also sees every tenant's totals.
  std::string admin_key;
  /// Listen beyond loopback, and under any name, with no key.
  bool allow_no_key = false;
  /// Pages from these origins may call the API and read its replies. `*` is any.
  std::vector<std::string> cors_origins;
};

/// The tenant that one of `AccessOptions::keys` is.
std::string tenant_of_key(std::string_view key);

/// The headers that say who is asking. One that is missing is empty.
struct Caller {
  std::string authorization;
  std::string api_key;
  std::string host;
  std::string origin;
  /// How it is told to send a key.
  const char* key_form = "Authorization: Bearer KEY";
};

/// Who may use the server, and as which tenant. Safe to use from any thread.
class Access {
 public:
  /// Throws Error if a key or the file is unusable, or if `host` would open the server to the
  /// network with no key. No message shows a key.
  Access(const AccessOptions& options, const std::string& host);

  /// Reads the keys file again, and returns the number of keys. Throws Error as the constructor
  /// does, and then changes nothing.
  size_t reload();

  /// Throws RequestError if the caller is not let in. With no keys, all callers are one tenant.
  std::string tenant_of(const Caller& caller) const;

  bool allows_origin(const std::string& origin) const;
  bool is_admin(const Caller& caller) const;

  /// A cheap test, for one thread, of whether a reload has taken `tenant` from a caller.
  std::function<bool()> revocation_test(Caller caller, std::string tenant) const;

  /// At least one. The admin is not among them.
  std::vector<std::string> tenants() const;

 private:
  // By the key's digest, so that the time of a lookup tells nothing about any key.
  using Tenants = std::unordered_map<std::string, std::string>;

  Tenants read_tenants(bool may_revoke_all) const;
  std::optional<std::string> find_tenant(const Caller& caller) const;

  AccessOptions options_;
  bool needs_key_;
  std::string admin_digest_;
  mutable std::mutex mutex_;
  Tenants tenants_;
  std::atomic<uint64_t> reloads_ = 0;
};

}  // namespace reprise
