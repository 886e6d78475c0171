// The servers that `bench peer` and `bench agents` set side by side.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "bench/own_server.h"
#include "bench/words.h"

namespace reprise::bench {

/// Another server, as the user gives it.
struct Peer {
  bool is_url() const { return location.find("://") != std::string::npos; }

  /// The path of a program that takes llama-server's flags, or a running server's URL.
  std::string location;
  std::string name;
  /// For a program: the flags of each way to run it.
  std::vector<std::string> settings;
  /// For a URL.
  std::string model;
  std::string api_key;
};

/// A server to time: ours, or a peer with one of its settings.
struct Contender {
  std::string name;
  /// The name without the setting. Empty for ours.
  std::string peer;
  /// Empty for a server that is running already, at `target`.
  std::vector<std::string> command;
  Target target;
};

struct Baselines {
  Contender ours(const std::filesystem::path& folder, std::vector<std::string> flags = {}) const;
  /// Each peer with each of its settings, for so many conversations at once. Throws Error for
  /// peers that cannot be run or told apart.
  std::vector<Contender> contenders(size_t streams, size_t context,
                                    const std::vector<std::string>& flags) const;

  Launch launch;
  std::vector<Peer> peers;
};

/// A contender that is running and has warmed up. Failures throw Error, with its name.
class RunningContender {
 public:
  RunningContender(const Contender& contender, RandomWords& words);

  Measurement measure(const std::string& path, const Json& body) const;
  /// Of our own server: the farthest tier that its last request had cached tokens from.
  std::optional<std::string> last_tier() const;
  void require_cold(const Measurement& run) const;
  [[noreturn]] void did_other_work(const Measurement& run) const;

 private:
  std::string name_;
  bool is_ours_;
  std::optional<OwnServer> started_;
  Client client_;
};

/// Our ratio to the best of several servers is the least of those to each. `least` starts as null.
void keep_least(Json& least, double ratio);

}  // namespace reprise::bench
