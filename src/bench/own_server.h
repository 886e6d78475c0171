#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "bench/client.h"
#include "bench/server_process.h"

namespace reprise::bench {

/// Adds `flags`, which has spaces between its words, to a command.
void add_flags(std::vector<std::string>& command, const std::string& flags);

/// How a benchmark starts servers of ours.
struct Launch {
  std::string program;  ///< reprise itself.
  std::string model;    ///< The absolute path of a GGUF file.
  std::string name;     ///< For reports: that path, or the shape that the file was made from.
  /// Their files go into a folder within it, which is removed afterwards.
  std::filesystem::path cache_folder;
  size_t threads = 1;
  std::string engine = "auto";
  /// Further flags of `serve`, with spaces between them.
  std::string serve_flags;

  std::vector<std::string> command(const std::filesystem::path& folder,
                                   const std::vector<std::string>& flags = {}) const;
};

/// A server that has been started for a benchmark, and its client.
struct OwnServer {
  explicit OwnServer(std::vector<std::string> command);

  ServerProcess process;
  Client client;
};

}  // namespace reprise::bench
