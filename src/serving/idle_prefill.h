#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/workers.h"
#include "prompt/prompt_builder.h"
#include "runtime/runtime.h"
#include "telemetry/local_telemetry.h"

namespace reprise {

/// Computes a job's prompt while no request needs the engine. `on_end` is called on the scheduler's
/// thread, also if the job is cancelled.
void prefill_when_idle(Runtime& runtime, Job job, std::function<void(const Outcome&)> on_end);

/// A reply often comes back rendered otherwise than it was sampled: respaced, or without its
/// reasoning. This prefills that form while the engine is idle. Safe to use from any thread.
class NextTurnPrefill {
 public:
  NextTurnPrefill(const Model& model, const PromptBuilder& prompts, Runtime& runtime)
      : model_(model), prompts_(prompts), runtime_(runtime) {}

  /// `trace` is that of the request `id`, and has a reply. Returns at once.
  void prepare(std::string id, std::shared_ptr<const PromptTrace> trace);

 private:
  const Model& model_;
  const PromptBuilder& prompts_;
  Runtime& runtime_;
  Workers worker_{1};
};

}  // namespace reprise
