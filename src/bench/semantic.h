#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include "base/json.h"
#include "semantic_cache/matcher.h"

namespace reprise::bench {

struct SemanticOptions {
  std::string file;
  size_t limit = SIZE_MAX;
  /// The entries that made-up questions bring the cache up to.
  size_t entries = 0;
  /// A file, or empty.
  std::string plot;
  semantic::Options cache;
  std::filesystem::path cache_folder;
};

/// Scores the answer cache on labelled pairs. Throws Error.
Json run_semantic(const SemanticOptions& options);

std::string semantic_table(const Json& report);

}  // namespace reprise::bench
