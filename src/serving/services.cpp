#include "serving/services.h"

#include <utility>

namespace reprise {

Services::Services(const std::filesystem::path& cache_folder, ComposerOptions composer_options,
                   const TelemetryOptions& telemetry_options,
                   const std::optional<semantic::Options>& semantic_options, remote::Valkey* valkey,
                   std::span<const std::string> tenants)
    : store(cache_folder, valkey, unix_seconds, tenants),
      recorder(telemetry_options.record),
      composer(store, std::move(composer_options)),
      telemetry(cache_folder, telemetry_options, valkey) {
  if (semantic_options) semantic_cache.emplace(*semantic_options, cache_folder, telemetry);
}

}  // namespace reprise
