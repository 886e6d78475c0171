// The servers that `bench peer` and `bench agents` set side by side.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "bench/own_server.h"

namespace reprise::bench {

struct Rival {
  std::string name;
  std::vector<std::string> command;
};

struct Rivals {
  Rival ours(const std::filesystem::path& folder, std::vector<std::string> flags = {}) const;
  /// llama-server with each of its settings, for so many conversations at once.
  std::vector<Rival> peers(size_t streams, size_t context,
                           const std::vector<std::string>& flags) const;

  Launch launch;
  /// The path of llama-server.
  std::string peer;
  /// Which is faster depends on the CPU and the work, so the peer gets the best of them.
  std::vector<std::string> settings{"-fa on", "-fa off"};
};

}  // namespace reprise::bench
