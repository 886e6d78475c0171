#include "runtime/budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/size.h"

namespace reprise {

Budget Budget::plan(const EngineInfo& engine, size_t memory, std::optional<size_t> cache_bytes,
                    std::optional<size_t> context) {
  if (context > engine.max_context) {
    throw Error("--ctx-size {} is more than the model's context of {} tokens", *context,
                engine.max_context);
  }
  const size_t spare = memory - std::min(memory, engine.weight_bytes);
  const size_t needed = engine.page.pages_for(context.value_or(1)) * engine.page.bytes;
  const size_t bytes = cache_bytes.value_or(std::max(std::min(memory / 4, spare / 2), needed));
  if (bytes > spare) {
    throw Error("a cache of {} does not fit: the weights leave {} of {}; lower {}",
                format_size(bytes), format_size(spare), format_size(memory),
                cache_bytes ? "--cache-ram" : "--ctx-size");
  }
  if (bytes < needed) {
    throw Error("--cache-ram {} is too small: {} tokens take {}; raise it{}", format_size(bytes),
                context.value_or(engine.page.tokens), format_size(needed),
                context ? " or lower --ctx-size" : "");
  }
  const size_t pages = bytes / engine.page.bytes;
  return {pages, context.value_or(std::min(engine.max_context, pages * engine.page.tokens))};
}

}  // namespace reprise
