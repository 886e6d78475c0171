#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "insight/record.h"

namespace reprise {

/// A request's cached tokens that came from one tier, or from the pool.
struct TierTokens {
  const char* tier = "";
  size_t tokens = 0;
};

/// What a local engine has done for a request, summed over its choices.
struct EngineStats {
  /// The pool first, and then each tier.
  std::vector<TierTokens> cached;
  // These are as in a job's `Outcome`.
  size_t matched_tokens = 0;
  size_t computed_tokens = 0;
  size_t drafted_tokens = 0;
  size_t accepted_tokens = 0;
  size_t unsaved_tokens = 0;
  size_t preemptions = 0;
  double prefill_ms = 0;
  /// From the first token to the last. 0 if no choice has a second token.
  double decode_ms = 0;
};

/// All that telemetry learns of a request. Whoever answers it fills this once: a local model, the
/// gateway or the semantic cache. The log, the metrics and the ledger only read it.
struct RequestStats {
  std::string tenant;
  /// The part that the ledger keeps.
  insight::Record record;
  double total_ms = 0;
  std::string error;
  /// The `key=value` pairs of its line in the log.
  std::string log_fields;
  /// Empty unless a local model has answered.
  EngineStats engine;

  /// Counts a further round of the tool loop.
  void add_round(const RequestStats& next);
};

/// The `log_fields` of one round on a local model.
std::string local_log_fields(const RequestStats& stats);

}  // namespace reprise
