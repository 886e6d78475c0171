#pragma once

#include <ggml.h>

#include <cstddef>
#include <optional>

#include "base/machine.h"
#include "engine/weight_files/folder.h"

namespace reprise {

/// What a user may ask of an engine. What is not set is the engine's to choose.
struct EngineOptions {
  size_t threads = 1;
  std::optional<ggml_type> kv_type;
  std::optional<size_t> gpu_layers;
  std::optional<size_t> context;
  /// The main memory that there is for the model and its cache.
  size_t memory = usable_memory();
  /// Main memory to leave for the cache.
  std::optional<size_t> cache_bytes;
  /// For the cuda engine: the most GPU memory to take in all, and how much of it to leave for
  /// pages.
  std::optional<size_t> gpu_bytes, cache_vram_bytes;
  /// The most draft tokens that a step verifies.
  size_t draft_tokens = 23;
  /// The model's multi-token prediction head is loaded, if it has one.
  bool draft_head = true;
  /// Our own engines make their steps hold so many prompt tokens, beside all replies.
  size_t longest_uncut = 0;
  /// All experts stay in main memory, also those that would fit on the GPU.
  bool cpu_moe = false;
  /// A sequence may resume on state that is still in the engine's context, in place of its pages.
  bool share_cells = true;
  /// Where an engine that repacks weights may keep them. Otherwise they are in private memory.
  std::optional<weight_files::Settings> weight_files;
};

}  // namespace reprise
