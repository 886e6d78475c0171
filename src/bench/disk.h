// `bench disk`: what the disk tier saves after a restart, and what it costs before.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "base/json.h"

namespace reprise::bench {

struct DiskOptions {
  std::string program;  ///< reprise itself.
  std::string model;    ///< The absolute path of a GGUF file.
  /// Pages go into a folder within it, which is removed afterwards.
  std::filesystem::path cache_folder;
  size_t threads = 1;
  size_t depth = 4000;
  size_t rounds = 5;
  std::string engine = "auto";
};

/// Starts servers with and without a disk, and kills the former between requests. Throws Error.
Json run_disk(const DiskOptions& options);

std::string disk_table(const Json& report);

}  // namespace reprise::bench
