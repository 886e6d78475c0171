#pragma once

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
};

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

  /// Throws RequestError if the caller is not let in. With no keys, all callers are one tenant.
  std::string tenant_of(const Caller& caller) const;

  bool is_admin(const Caller& caller) const;

  /// At least one. The admin is not among them.
  std::vector<std::string> tenants() const;

 private:
  void add_key(std::string_view key, const std::string& tenant, const std::string& where);
  void read_keys_file(const std::string& path);

  // By the key's digest, so that the time of a lookup tells nothing about any key.
  std::unordered_map<std::string, std::string> tenants_;
  std::string admin_digest_;
  bool allows_any_name_;
};

/// A tenant's name as the ledger has it, from which no key can be told.
std::string tenant_label(const std::string& tenant);

}  // namespace reprise
