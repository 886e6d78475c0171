// `bench agents`: how long agents' whole runs take here and on other servers.
#pragma once

#include <cstddef>
#include <string>

#include "base/json.h"
#include "bench/baselines.h"

namespace reprise::bench {

struct AgentsOptions : Baselines {
  /// A recorded run, or empty for one that is made up.
  std::string log;
  /// In a made-up run, the agents share a system prompt, and add a message and a reply each turn.
  size_t prefix_tokens = 4096;
  size_t turns = 3;
  size_t turn_tokens = 512;

  /// A file for all servers that are started, or empty.
  std::string chat_template;
  size_t agents = 1;
  size_t reply_tokens = 64;
  size_t context = 16384;
  /// The server is killed and started again halfway.
  bool restart = false;
  /// If not 0, a conversation of this length comes before the run, and goes on after it.
  size_t back_tokens = 0;
};

/// Runs the servers one after another. Throws Error.
Json run_agents(const AgentsOptions& options);

std::string agents_table(const Json& report);

}  // namespace reprise::bench
