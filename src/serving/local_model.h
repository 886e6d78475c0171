#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "model/model.h"
#include "prompt/prompt_builder.h"
#include "runtime/constraint.h"
#include "runtime/runtime.h"
#include "semantic_cache/semantic_cache.h"
#include "serving/composer.h"
#include "serving/look_ahead.h"
#include "serving/pin_keeper.h"
#include "store/store.h"
#include "telemetry/local_telemetry.h"
#include "telemetry/request_recorder.h"

namespace reprise {

/// A model that this process runs, with what its requests share.
struct LocalModel {
  /// Each tenant may pin `pin_pages`. `template_time` gives the Unix seconds that a template reads.
  LocalModel(std::string served_name, const Model& served, Runtime& its_runtime, size_t pin_pages,
             std::function<int64_t()> template_time, const std::filesystem::path& cache_folder,
             ComposerOptions composing, TelemetryOptions observing, remote::Valkey* valkey,
             std::span<const std::string> tenants);

  std::string name;
  const Model& model;
  Runtime& runtime;
  store::Store store;
  RequestRecorder recorder;
  PromptBuilder prompts;
  GrammarCompiler grammars;
  PinKeeper pins;
  Composer composer;
  LookAhead look_ahead;
  LocalTelemetry observer;  // After those that its thread uses.
  /// With the answer cache.
  std::optional<SemanticCache> desk;
  /// Differs wherever the weights or the template do. Set with the desk.
  std::string identity;
};

/// The namespace, in every tier, of a tenant's requests with this salt.
std::string cache_namespace_of(const std::string& tenant, const std::string& salt);

/// How all of a tenant's namespaces end.
std::string namespace_suffix(const std::string& tenant);

}  // namespace reprise
