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

}  // namespace

Budget Budget::plan(const EngineInfo& engine, size_t memory, std::optional<size_t> cache_bytes,
                    std::optional<size_t> context) {
  check_context(context, engine.max_context);
  const size_t spare = memory - std::min(memory, engine.host_bytes);
  // An engine with a context of its own runs a request of any length on a cache of any size.
  const std::optional<size_t> held = engine.has_context ? std::nullopt : context;
  const size_t needed =
      (engine.has_context ? 1 : engine.pages_to_reach(held.value_or(1))) * engine.page.bytes;
  const size_t bytes =
      cache_bytes.value_or(std::max(default_cache_bytes(engine, memory, spare), needed));
  if (bytes > spare) {
    throw Error("a cache of {} does not fit: the model leaves {} of {}; lower {}",
                format_size(bytes), format_size(spare), format_size(memory),
                cache_bytes ? "--cache-ram" : "--ctx-size");
  }
  if (bytes < needed) {
    throw Error("--cache-ram {} is too small: {} tokens take {}; raise it{}", format_size(bytes),
                held.value_or(engine.page.tokens), format_size(needed),
                held ? " or lower --ctx-size" : "");
  }
  const size_t pages = bytes / engine.page.bytes;
  // A conversation is reused only with the checkpoints before and after its last reply.
  const size_t checkpoints =
      std::min(2 * ceil_div(engine.checkpoint.fixed_bytes, engine.page.bytes), pages / 2);
  const size_t room = engine.has_context
                          ? engine.max_context
                          : std::max(engine.longest_in(pages - checkpoints), engine.page.tokens);
  return {pages, context.value_or(std::min(engine.max_context, room))};
}

size_t Budget::pin_pages(PageShape page, std::optional<size_t> bytes, size_t tenants) const {
  if (!bytes) return cache_pages / 2 / tenants;
  if (*bytes / page.bytes > cache_pages) {
    throw Error("--cache-pins {} is more than the cache's {}; lower it or raise --cache-ram",
                format_size(*bytes), format_size(cache_pages * page.bytes));
  }
  return *bytes / page.bytes;
}

}  // namespace reprise
