// `bench replay`: what a server computes for a log of real requests.
#pragma once

#include <cstddef>
#include <string>

#include "bench/client.h"

namespace reprise::bench {

struct ReplayOptions {
  std::string log;
  Target target;
  size_t max_tokens = 1;
};

/// Sends the requests one after another. Those that the server refuses are reported and passed
/// over. Throws Error if the log is malformed, or if no request succeeds.
Json run_replay(const ReplayOptions& options);

std::string replay_table(const Json& report);

}  // namespace reprise::bench
