// `bench layouts`: what the order of a prompt's parts does to a server's cache.
#pragma once

#include <cstddef>
#include <string>

#include "bench/client.h"

namespace reprise::bench {

struct LayoutsOptions {
  Target target;
  size_t skill_tokens = 9000;
  /// Dollars a million tokens.
  double input_price = 0.40;
  double cached_price = 0.10;
  double output_price = 1.60;
};

/// Throws Error if the server fails, or if the benchmark's own construction does not hold.
Json run_layouts(const LayoutsOptions& options);

std::string layouts_table(const Json& report);

}  // namespace reprise::bench
