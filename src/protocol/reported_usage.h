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

/// From a whole reply in any of the APIs. None if it counts no prompt.
std::optional<ReportedUsage> read_reported_usage(const Json& reply);

}  // namespace reprise
