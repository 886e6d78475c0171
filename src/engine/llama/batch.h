#pragma once

#include <llama-cpp.h>

#include <cstddef>
#include <span>

#include "engine/engine.h"

namespace reprise::llama {

/// The tokens of one call to libllama. The context must outlive it.
class Batch {
 public:
  explicit Batch(llama_context* context)
      : context_(context), batch_(llama_batch_ext_init(context)) {}

  /// Adds tokens of `sequence` that start at `position`. The last `outputs` of them get logits.
  /// Throws Error if the context has no room for them, or no such token.
  void add(llama_seq_id sequence, size_t position, std::span<const Token> tokens, size_t outputs,
           std::span<const EmbeddedTokens> embedded = {});
  /// Computes the tokens. Throws Error if libllama fails.
  void decode();

 private:
  llama_context* context_;
  llama_batch_ext_ptr batch_;
};

}  // namespace reprise::llama
