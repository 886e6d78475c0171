#include "runtime/budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/size.h"
#include "model/footprint.h"

namespace reprise {
namespace {

// Beside private weights, a cache that is too large gets the process killed, so it takes only half
// of what is spare. Mapped weights give way and are read again, which is only slow, so a cache
// beside them leaves just what the system and the server's working memory need.
size_t default_cache_bytes(const EngineInfo& engine, size_t memory, size_t spare) {
  constexpr size_t kHeadroom = size_t{1} << 30U;
  const size_t left = engine.mapped_bytes > 0 ? std::min(kHeadroom, spare / 2) : spare / 2;
  return std::min(memory / 4, spare - left);
}

// The least pool that holds a request of `context` tokens, or any request.
struct LeastPool {
  LeastPool(const EngineInfo& engine, std::optional<size_t> context)
      // An engine with a context of its own runs a request of any length on a cache of any size.
      : is_asked_for(context && !engine.has_context),
        tokens(is_asked_for ? *context : engine.page.tokens),
        bytes((engine.has_context ? 1 : engine.pages_to_reach(context.value_or(1))) *
              engine.page.bytes) {}

  void check(const char* flag, size_t given) const {
    if (given >= bytes) return;
    throw Error("{} {} is too small: {} tokens take {}; raise it{}", flag, format_size(given),
                tokens, format_size(bytes), is_asked_for ? " or lower --ctx-size" : "");
  }

  bool is_asked_for;
  size_t tokens;
  size_t bytes;
};

// What the cache takes of main memory. The default is at least `least`.
size_t ram_bytes(const EngineInfo& engine, size_t memory, std::optional<size_t> given,
                 size_t least) {
  const size_t spare = memory - std::min(memory, engine.host_bytes);
  const size_t bytes = given.value_or(std::max(default_cache_bytes(engine, memory, spare), least));
  if (bytes > spare) {
    throw Error("a cache of {} does not fit: the model leaves {} of {}; lower {}",
                format_size(bytes), format_size(spare), format_size(memory),
                given ? "--cache-ram" : "--ctx-size");
  }
  return bytes;
}

size_t device_pool_bytes(size_t free, std::optional<size_t> given, const LeastPool& least) {
  if (given > free) {
    throw Error("--cache-vram {} does not fit: the model leaves {} of GPU memory; lower it",
                format_size(*given), format_size(free));
  }
  if (least.bytes > free) {
    throw Error(
        "{} tokens take {}, and the model leaves {} of GPU memory; {}free some of it, or raise "
        "--gpu-memory if that is set",
        least.tokens, format_size(least.bytes), format_size(free),
        least.is_asked_for ? "lower --ctx-size, " : "");
  }
  return given.value_or(free);
}

size_t host_tier_pages(const EngineInfo& engine, size_t memory, std::optional<size_t> given) {
  const size_t pages = ram_bytes(engine, memory, given, 0) / engine.page.bytes;
  const size_t least = 1 + ceil_div(engine.checkpoint.most_bytes(), engine.page.bytes);
  if (pages >= least) return pages;
  if (given.value_or(0) == 0) return 0;
  throw Error("--cache-ram {} holds nothing of this model; give at least {}, or 0 for none",
              format_size(*given), format_size(least * engine.page.bytes));
}

}  // namespace

Budget Budget::plan(const EngineInfo& engine, size_t memory, std::optional<size_t> cache_bytes,
                    std::optional<size_t> context, std::optional<size_t> vram_bytes) {
  check_context(context, engine.max_context);
  const LeastPool least(engine, context);
  const char* flag = engine.device_bytes ? "--cache-vram" : "--cache-ram";
  const size_t bytes = engine.device_bytes
                           ? device_pool_bytes(*engine.device_bytes, vram_bytes, least)
                           : ram_bytes(engine, memory, cache_bytes, least.bytes);
  least.check(flag, bytes);
  const size_t pages = bytes / engine.page.bytes;
  // A conversation is reused only with the checkpoints before and after its last reply.
  const size_t checkpoints =
      std::min(2 * ceil_div(engine.checkpoint.fixed_bytes, engine.page.bytes), pages / 2);
  const size_t room = engine.has_context
                          ? engine.max_context
                          : std::max(engine.longest_in(pages - checkpoints), engine.page.tokens);
  return {.cache_pages = pages,
          .context = context.value_or(std::min(engine.max_context, room)),
          .host_pages = engine.device_bytes ? host_tier_pages(engine, memory, cache_bytes) : 0,
          .pool_flag = flag};
}

size_t Budget::pin_pages(PageShape page, std::optional<size_t> bytes, size_t tenants) const {
  if (!bytes) return cache_pages / 2 / tenants;
  if (*bytes / page.bytes > cache_pages) {
    throw Error("--cache-pins {} is more than the cache's {}; lower it or raise {}",
                format_size(*bytes), format_size(cache_pages * page.bytes), pool_flag);
  }
  return *bytes / page.bytes;
}

}  // namespace reprise
