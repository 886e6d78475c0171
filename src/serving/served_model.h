#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/model.h"
#include "prompt/prompt_builder.h"
#include "runtime/constraint.h"
#include "runtime/runtime.h"
#include "serving/cache_namespace.h"
#include "serving/idle_prefill.h"
#include "serving/image_encoder.h"
#include "serving/pin_keeper.h"
#include "serving/services.h"
#include "serving/skill_warmer.h"
#include "telemetry/local_telemetry.h"

namespace reprise {

/// A model that is ready to run. Each of its parts uses those before it.
struct LoadedModel {
  std::string name;
  std::unique_ptr<const Model> model;
  std::unique_ptr<Engine> engine;
  /// Both are null if there is no draft model.
  std::unique_ptr<const GgufFile> draft_file;
  std::unique_ptr<draft::DraftModel> draft_model;
  std::unique_ptr<Runtime> runtime;
  /// Null if the model reads text only.
  std::unique_ptr<ImageEncoder> images;
  /// Differs wherever the weights or the template do. Only the semantic cache needs it.
  std::string identity;
  RequestDefaults defaults;
  /// The Unix seconds that its template reads instead of the clock.
  std::optional<int64_t> template_time;
  /// What the engine and the cache may take of main memory.
  size_t host_bytes = 0;
  /// What each tenant may pin.
  size_t pin_pages = 0;
  /// How much of the cache Skills may fill before any request comes.
  size_t skill_tokens = 0;
  /// Set if its prompts are on the disk anyway, as pages.
  std::optional<HistoryFile> history;
};

/// One model that this process serves, with what its requests share. Each public member is safe to
/// use from any thread.
class ServedModel {
  LoadedModel loaded_;  // First, since the members below refer to it.

 public:
  /// `its_services` must outlive this. Skills are computed ahead for `tenants`.
  ServedModel(Services& its_services, LoadedModel loaded, std::vector<std::string> tenants);
  ~ServedModel() { runtime.stop(); }

  Services& services;
  const std::string& name = loaded_.name;
  const std::string& identity = loaded_.identity;
  const RequestDefaults& defaults = loaded_.defaults;
  const Model& model = *loaded_.model;
  Runtime& runtime = *loaded_.runtime;
  PromptBuilder prompts;
  GrammarCompiler grammars;
  PinKeeper pins;
  NextTurnPrefill next_turn{model, prompts, runtime};
  LocalTelemetry telemetry{services.telemetry,
                           loaded_.history};  // After those that its reports use.

 private:
  std::optional<SkillWarmer> skill_warmer_;
};

}  // namespace reprise
