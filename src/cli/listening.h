// What `serve` and `gateway` have in common.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "http/server.h"
#include "semantic_cache/matcher.h"
#include "serving/composer.h"
#include "telemetry/local_telemetry.h"

namespace reprise {

struct ListenOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  AccessOptions access;
  int drain_seconds = 300;
  ComposerOptions composing;
  std::optional<size_t> ledger_bytes;
  std::string prices;
  std::string record;
  bool semantic_cache = false;
  semantic::Options semantic;
  std::optional<size_t> semantic_bytes;

  /// Throws Error.
  TelemetryOptions observing() const;
  /// None without the answer cache.
  std::optional<semantic::Options> answering() const;
};

/// A process's one HTTP server, its keys, and the signals that steer them.
class Service {
 public:
  /// Listens at once. From now on, SIGHUP does not kill a server that has a keys file. Throws
  /// Error.
  explicit Service(const ListenOptions& options);

  HttpServer& server() { return server_; }
  std::vector<std::string> tenants() const { return access_.tenants(); }

  /// Opens the server, logs `ready`, and returns once it is closed again. SIGTERM lets open
  /// requests finish first, and SIGINT, a closed terminal or a second signal does not. `stop` is
  /// called to end those that are left and to store the cache, for which SIGTERM waits too.
  void run(const std::string& ready, const std::function<void()>& stop);

 private:
  int next_stop_signal(int patience_ms);
  void reload_keys();

  std::string keys_file_;
  int drain_seconds_;
  bool had_terminal_;
  Access access_;
  HttpServer server_;
};

}  // namespace reprise
