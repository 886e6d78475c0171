// `bench disk`: what the disk tier saves after a restart, and what it costs before.
#pragma once

#include <cstddef>
#include <string>

#include "base/json.h"
#include "bench/own_server.h"

namespace reprise::bench {

struct DiskOptions {
  Launch launch;
  size_t depth = 4000;
  size_t rounds = 5;
};

/// Starts servers with and without a disk, and kills the former between requests. Throws Error.
Json run_disk(const DiskOptions& options);

std::string disk_table(const Json& report);

}  // namespace reprise::bench
