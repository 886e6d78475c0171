#pragma once

#include <memory>
#include <string>

#include "base/workers.h"
#include "chat/request.h"
#include "prompt/prompt_builder.h"
#include "runtime/runtime.h"

namespace reprise {

/// A reply often comes back rendered otherwise than it was sampled: respaced, or without its
/// reasoning. This has that form computed while the engine is idle. Safe to use from any thread.
class LookAhead {
 public:
  LookAhead(const Model& model, const PromptBuilder& prompts, Runtime& runtime)
      : model_(model), prompts_(prompts), runtime_(runtime) {}

  /// `computed` is what the request `id`, which has a conversation, has left in the cache. Returns
  /// at once.
  void prepare(std::string id, std::shared_ptr<const Request> request, Message reply,
               Tokens computed, std::string cache_namespace);

 private:
  const Model& model_;
  const PromptBuilder& prompts_;
  Runtime& runtime_;
  Workers worker_{1};
};

}  // namespace reprise
