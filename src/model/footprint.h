#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "base/error.h"
#include "base/tokens.h"

namespace reprise {

/// What a model takes in memory.
struct Footprint {
  size_t weight_bytes = 0;
  /// Of the layers that attend to all earlier tokens. Pages hold these.
  size_t token_bytes = 0;
  CheckpointShape checkpoint;
  size_t max_context = 0;
  size_t layers = 0;
  /// The values in one token's activations and logits, roughly.
  size_t working_values = 0;
  /// A window that is held in blocks needs room for so many more tokens while they are computed.
  size_t step_tokens = 0;

  size_t conversation_bytes(size_t length) const {
    const size_t running =
        checkpoint.window_pages(length, step_tokens) * checkpoint.block_tokens * token_bytes;
    return (length * token_bytes) + std::max(checkpoint.bytes_at(length), running);
  }
};

/// Throws Error if a user asks for a longer context than a model has.
inline void check_context(std::optional<size_t> asked, size_t most) {
  if (asked > most)
    throw Error("--ctx-size {} is more than the model's context of {} tokens", *asked, most);
}

}  // namespace reprise
