#pragma once

#include <optional>

#include "base/json.h"
#include "chat/reply.h"

namespace reprise {

struct ReportedUsage {
  Usage usage;
  /// Some servers say nothing of their cache.
  bool has_cached = false;
};

/// Reads a count as logs write it: 12, 12.0 or "12".
std::optional<size_t> token_count(const Json& value);

/// Copies the fields that count tokens, and a worker's `reuse`, from a whole reply, or from each
/// event of a stream in turn, into `counts`. That then reads like a whole reply.
void gather_usage(const Json& reply, Json& counts);

/// Reads a whole reply's usage in any of the APIs. None if it counts no prompt.
std::optional<ReportedUsage> read_reported_usage(const Json& reply);

}  // namespace reprise
