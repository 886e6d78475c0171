#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/owner.h"
#include "base/url.h"
#include "cache/log_throttle.h"

struct redisContext;  // NOLINT(readability-identifier-naming): it is hiredis's.

namespace reprise::remote {

/// An owner as Valkey's keys and values have it.
inline std::string owner_text(Owner owner) {
  return std::to_string(static_cast<int64_t>(owner));
}

/// A Valkey or Redis server. Once it has failed, or was silent for a second, nobody waits for it
/// again until it has answered in the background. Safe to use from any thread.
class Valkey {
 public:
  using Command = std::vector<std::string>;
  /// A reply fills one member, by its type. Nil fills none, and nested arrays are flattened.
  struct Reply {
    /// The value that `get_value` asked for, or nothing.
    std::string take_value();

    int64_t number = 0;
    std::string text;
    std::vector<std::string> items;
  };

  /// A value of any size, as a list of parts: Valkey hangs up on a string that is longer than its
  /// `proto-max-bulk-len`.
  static std::vector<Command> set_value(const std::string& key, std::string_view value,
                                        const std::string& seconds);
  static Command get_value(const std::string& key) { return {"LRANGE", key, "0", "-1"}; }

  /// Throws Error if the URL is wrong, or the server refuses us. One that is away is no error.
  explicit Valkey(const std::string& url);

  /// The host and port, without the password.
  std::string address() const { return url_.host + ':' + url_.port; }
  bool is_up() const { return is_up_; }

  /// Runs the commands in one round trip. Nothing if any of them failed, which is logged.
  std::optional<std::vector<Reply>> run(const std::vector<Command>& commands);
  /// Hands a value's parts to `take` as they come, with no copy. A missing value has none. `take`
  /// must not throw. False if that failed, as `run` may.
  bool stream_value(const std::string& key, std::function<void(std::string_view)> take);

 private:
  using Connection = std::unique_ptr<redisContext, void (*)(redisContext*)>;

  Connection connect() const;
  bool with_connection(const std::function<void(redisContext&)>& use);
  void fail(const std::string& cause);
  void watch(const std::stop_token& stop);
  void recover();

  Url url_;
  std::atomic<bool> is_up_ = true;
  std::mutex mutex_;
  std::condition_variable_any failed_;
  std::vector<Connection> idle_;
  LogThrottle warnings_;
  std::jthread watcher_;  // Last, and so the first to end.
};

}  // namespace reprise::remote
