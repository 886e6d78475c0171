// `cache ls`, `stats` and `clear`. They are safe beside running servers.
#pragma once

#include <filesystem>
#include <string>

#include "base/json.h"

namespace reprise {

Json list_cache(const std::filesystem::path& cache_folder);
std::string cache_list_table(const Json& report);

Json cache_stats(const std::filesystem::path& cache_folder);
std::string cache_stats_table(const Json& report);

struct AlsoClear {
  bool handles = false;
  bool responses = false;
  bool turns = false;
  bool ledger = false;
  bool weights = false;
};

Json clear_cache(const std::filesystem::path& cache_folder, const AlsoClear& also);
std::string cache_cleared_text(const Json& report);

}  // namespace reprise
