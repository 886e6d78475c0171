// `bench peer`: our speed beside llama-server's, in one run.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <optional>
#include <string>

#include "base/json.h"
#include "bench/rivals.h"

namespace reprise::bench {

struct PeerOptions : Rivals {
  size_t depth = 4096;
  size_t rounds = 3;
  size_t streams = 1;
  /// The streams are choices for one prompt.
  bool shared = false;
  /// Short conversations that each server has before it is timed.
  size_t others = 0;
  /// Ours. The peer's is among its settings.
  std::optional<ggml_type> kv_type;
};

/// Starts the servers and gives them the same cold prompts in turn. Throws Error.
Json run_peer(const PeerOptions& options);

std::string peer_table(const Json& report);

}  // namespace reprise::bench
