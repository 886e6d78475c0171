// What `bench peer` makes of its timings.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "bench/machine.h"
#include "bench/peer.h"

namespace reprise::bench {

/// In tokens a second, of all streams together.
struct Speeds {
  double prefill = 0;
  double decode = 0;
};

struct Timed {
  Contender contender;
  /// The rounds of each depth.
  std::vector<std::vector<Speeds>> depths;
};

Json peer_report(const PeerOptions& options, const MachineLimits& limits, const Timed& ours,
                 const std::vector<Timed>& baselines);

std::string peer_table(const Json& report);

}  // namespace reprise::bench
