#pragma once

#include "engine/engine.h"

namespace reprise {

/// So many tokens from all over the vocabulary, or as many as the context holds.
Tokens test_tokens(const EngineInfo& info, size_t count);
bool same_bits(std::span<const float> a, std::span<const float> b);

/// Which ways of resuming gave the very logits of a sequence that was never saved.
struct SelfTest {
  /// Computes a page and a half of tokens, twice. No sequence may be running.
  static SelfTest run(Engine& engine);

  /// From pages and a checkpoint, in an engine that has forgotten all else.
  bool restores = false;
  /// From state that the engine's context still holds.
  bool shares_cells = false;
};

}  // namespace reprise
