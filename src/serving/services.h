#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "semantic_cache/semantic_cache.h"
#include "serving/composer.h"
#include "store/store.h"
#include "telemetry/request_recorder.h"
#include "telemetry/telemetry.h"

namespace reprise {

/// What a process has once, whether it serves models or is a gateway. Each member is safe to use
/// from any thread.
struct Services {
  /// `valkey` and `tenants` are as for a `Store`. Throws Error.
  Services(const std::filesystem::path& cache_folder, ComposerOptions composer_options,
           const TelemetryOptions& telemetry_options,
           const std::optional<semantic::Options>& semantic_options,
           remote::Valkey* valkey = nullptr, std::span<const std::string> tenants = {});

  store::Store store;
  RequestRecorder recorder;
  Composer composer;
  Telemetry telemetry;
  /// With `--semantic-cache`.
  std::optional<SemanticCache> semantic_cache;
};

}  // namespace reprise
