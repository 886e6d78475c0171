// `bench peer`: our speed beside other servers', in one run.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "base/json.h"
#include "bench/baselines.h"

namespace reprise::bench {

/// Generated after the first token, to time decoding.
constexpr size_t kDecodeTokens = 128;

struct PeerOptions : Baselines {
  std::vector<size_t> depths{4096};
  /// For each depth. The last number holds for any further depths.
  std::vector<size_t> rounds{3};
  size_t streams = 1;
  /// The streams are choices for one prompt.
  bool shared = false;
  /// Short conversations that each server has before it is timed.
  size_t others = 0;
  /// A server is stopped before the next one starts.
  bool one_at_a_time = false;
  /// Ours. A peer's is among its settings.
  std::optional<ggml_type> kv_type;
};

/// Starts the servers and gives them the same cold prompts in turn. Returns the report for one
/// depth, or an array of those for several. Throws Error.
Json run_peer(const PeerOptions& options);

}  // namespace reprise::bench
