#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "engine/engine.h"

namespace reprise {

/// How memory and spare arithmetic are spent.
struct Budget {
  /// What the user has not set defaults to a quarter of `memory` for the cache, and to the longest
  /// context that fits. That cache takes at most half of what the engine leaves, or all but 1 GiB
  /// of it if the weights are mapped. If the engine's pages are on a device, that much is the host
  /// tier's, and the pool has `vram_bytes`, or all that is free there. Throws Error, naming the
  /// flag to change, if the settings cannot be met.
  static Budget plan(const EngineInfo& engine, size_t memory, std::optional<size_t> cache_bytes,
                     std::optional<size_t> context, std::optional<size_t> vram_bytes = {});

  /// What each tenant may pin: by default its share of half the cache. Throws Error.
  size_t pin_pages(PageShape page, std::optional<size_t> bytes, size_t tenants) const;

  /// The size of the pool, in which requests run.
  size_t cache_pages = 0;
  /// The most tokens of one request, prompt and reply together.
  size_t context = 0;
  /// The most draft tokens that a step verifies.
  size_t draft_tokens = 0;
  /// How many jobs may wait before `Runtime::check_queue` refuses the tenants that have most.
  size_t max_queue = SIZE_MAX;
  /// The size of the tier in main memory behind a pool on a device, or 0 for none.
  size_t host_pages = 0;
  /// The flag that sets the pool's size.
  const char* pool_flag = "--cache-ram";
};

}  // namespace reprise
