#pragma once

#include <ggml.h>

#include <cstddef>
#include <optional>

namespace reprise {

/// What a user may ask of an engine. What is not set is the engine's to choose.
struct EngineOptions {
  size_t threads = 1;
  std::optional<ggml_type> kv_type;
  std::optional<size_t> gpu_layers;
  std::optional<size_t> context;
  /// Main memory to leave for the cache.
  std::optional<size_t> cache_bytes;
  /// A sequence may resume on state that is still in the engine's context, in place of its pages.
  bool share_cells = true;
};

}  // namespace reprise
