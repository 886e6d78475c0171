#include "telemetry/request_stats.h"

#include <fmt/format.h>

#include <ranges>

namespace reprise {

void RequestStats::add_round(const RequestStats& next) {
  record.usage.add_round(next.record.usage);
  engine.computed_tokens += next.engine.computed_tokens;
  engine.prefill_ms += next.engine.prefill_ms;
  total_ms = next.total_ms;
  record.outcome = next.record.outcome;
  error = next.error;
  log_fields += " then " + next.log_fields;
}

std::string local_log_fields(const RequestStats& stats) {
  const Usage& usage = stats.record.usage;
  const EngineStats& engine = stats.engine;
  std::string line =
      fmt::format("prompt={} cached={} computed={} output={}", usage.prompt_tokens,
                  usage.cached_tokens, engine.computed_tokens, usage.completion_tokens);
  if (stats.record.ttft_ms)
    line +=
        fmt::format(" ttft={:.1f}ms prefill={:.1f}ms", *stats.record.ttft_ms, engine.prefill_ms);
  if (engine.decode_ms > 0) {
    line += fmt::format(" decode={:.1f}tok/s",
                        1000 * static_cast<double>(usage.completion_tokens - 1) / engine.decode_ms);
  }
  if (engine.drafted_tokens > 0)
    line += fmt::format(" guessed={}/{}", engine.accepted_tokens, engine.drafted_tokens);
  if (const Json& moved = member(usage.reuse, "moved_tokens"); !moved.is_null())
    line += " moved=" + dump_json(moved);
  for (const auto& [tier, tokens] : engine.cached | std::views::drop(1)) {
    if (tokens > 0) line += fmt::format(" {}={}", tier, tokens);
  }
  if (engine.unsaved_tokens > 0) line += fmt::format(" no_room={}", engine.unsaved_tokens);
  if (engine.preemptions > 0) line += fmt::format(" preempted={}", engine.preemptions);
  return line;
}

}  // namespace reprise
