#pragma once

#include <string>

#include "base/workers.h"
#include "chat/conversation.h"
#include "prompt/prompt_builder.h"
#include "runtime/runtime.h"

namespace reprise {

/// A reply often comes back rendered otherwise than it was sampled: respaced, or without its
/// reasoning. This has that form computed while the engine is idle. Safe to use from any thread.
class LookAhead {
 public:
  LookAhead(const Model& model, const PromptBuilder& prompts, Runtime& runtime)
      : model_(model), prompts_(prompts), runtime_(runtime) {}

  /// `conversation` ends with the reply of the request `id`, and `computed` is what that has left
  /// in the cache. Returns at once.
  void prepare(std::string id, Conversation conversation, Tokens computed, std::string space);

 private:
  const Model& model_;
  const PromptBuilder& prompts_;
  Runtime& runtime_;
  Workers worker_{1};
};

}  // namespace reprise
