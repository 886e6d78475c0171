// `bench peer`: our speed beside llama-server's, in one run.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "base/json.h"

namespace reprise::bench {

struct PeerOptions {
  std::string program;  ///< reprise itself.
  std::string peer;
  std::string model;  ///< The absolute path of a GGUF file.
  /// Pages go into a folder within it, which is removed afterwards.
  std::filesystem::path cache_folder;
  size_t threads = 1;
  size_t depth = 4096;
  size_t rounds = 3;
  std::string engine = "auto";
  size_t streams = 1;
  /// Short conversations that each server has before it is timed.
  size_t others = 0;
};

/// Starts the servers and gives them the same cold prompts in turn. Throws Error.
Json run_peer(const PeerOptions& options);

std::string peer_table(const Json& report);

}  // namespace reprise::bench
