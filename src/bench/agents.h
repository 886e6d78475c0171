// `bench agents`: how long a recorded run takes here and on llama-server.
#pragma once

#include <cstddef>
#include <string>

#include "base/json.h"
#include "bench/rivals.h"

namespace reprise::bench {

struct AgentsOptions : Rivals {
  std::string log;
  /// A file for both servers, or empty.
  std::string chat_template;
  size_t agents = 1;
  size_t reply_tokens = 64;
  size_t context = 16384;
  /// The server is killed and started again halfway.
  bool restart = false;
};

/// Runs the servers one after another. Throws Error.
Json run_agents(const AgentsOptions& options);

std::string agents_table(const Json& report);

}  // namespace reprise::bench
