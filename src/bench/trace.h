// `bench trace`: how much of a trace of block hashes an eviction policy keeps.
#pragma once

#include <cstddef>
#include <string>

#include "base/json.h"
#include "bench/trace_file.h"

namespace reprise::bench {

/// Each plays one prompt at a time, and returns how many leading blocks it found. This one runs the
/// server's own cache.
size_t hits_by_default(const Trace& trace, size_t capacity);
size_t hits_by_lru(const Trace& trace, size_t capacity);
/// Evicts the block whose next use is furthest away, even one of the prompt at hand.
size_t hits_by_foresight(const Trace& trace, size_t capacity);

struct TraceOptions {
  std::string file;
  size_t capacity = 0;
  /// `default`, `lru` or `optimal`; or empty for all three.
  std::string policy;
  size_t at_once = 8;
};

Json run_trace(const TraceOptions& options);

std::string trace_table(const Json& report);

}  // namespace reprise::bench
