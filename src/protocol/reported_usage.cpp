#include "protocol/reported_usage.h"

#include <algorithm>

#include "protocol/events.h"
#include "protocol/field.h"

namespace reprise {
namespace {

size_t count_in(const Json& holder, const char* key) {
  return token_count(member(holder, key)).value_or(0);
}

// Gemini leaves out a count of 0. A new `cachedContents` has only its total, all of it written.
ReportedUsage gemini_usage(const Json& fields) {
  Usage usage{count_in(fields, "promptTokenCount"), count_in(fields, "cachedContentTokenCount")};
  usage.completion_tokens =
      count_in(fields, "candidatesTokenCount") + count_in(fields, "thoughtsTokenCount");
  if (usage.prompt_tokens + usage.completion_tokens == 0)
    usage.prompt_tokens = usage.written_tokens = count_in(fields, "totalTokenCount");
  usage.cached_tokens = std::min(usage.cached_tokens, usage.prompt_tokens - usage.written_tokens);
  return {usage, true};
}

ReportedUsage usual_usage(const Json& fields) {
  const bool is_chat = fields.contains("prompt_tokens");
  const Json& details = member(fields, is_chat ? "prompt_tokens_details" : "input_tokens_details");
  // Only Messages counts what it read and wrote apart from its input.
  const size_t read = count_in(fields, "cache_read_input_tokens");
  const size_t written = count_in(fields, "cache_creation_input_tokens");
  const Json& hits = fields.contains("prompt_cache_hit_tokens")  // DeepSeek's.
                         ? member(fields, "prompt_cache_hit_tokens")
                         : member(details, "cached_tokens");
  Usage usage{is_chat ? count_in(fields, "prompt_tokens")
                      : count_in(fields, "input_tokens") + read + written,
              std::max(read, token_count(hits).value_or(0)),
              std::max(written, count_in(details, "cache_write_tokens")),
              count_in(member(fields, "cache_creation"), "ephemeral_1h_input_tokens") +
                  count_in(member(details, "cache_write_tokens_details"), "ttl_12h_tokens"),
              std::max(count_in(fields, "completion_tokens"), count_in(fields, "output_tokens"))};
  usage.cached_tokens = std::min(usage.cached_tokens, usage.prompt_tokens);
  usage.written_tokens = std::min(usage.written_tokens, usage.prompt_tokens - usage.cached_tokens);
  usage.long_written_tokens = std::min(usage.long_written_tokens, usage.written_tokens);
  return {usage, token_count(member(fields, "cache_read_input_tokens")) || token_count(hits)};
}

// llama-server ends a stream with these, even if it was not asked for usage.
ReportedUsage llama_usage(const Json& timings) {
  const size_t cached = count_in(timings, "cache_n");
  return {{cached + count_in(timings, "prompt_n"), cached, 0, 0, count_in(timings, "predicted_n")},
          true};
}

}  // namespace

std::optional<size_t> token_count(const Json& value) {
  const Json number = value.is_string() ? json_or_null(string_in(value)) : value;
  if (!is_number(number) || number.get<double>() < 0) return std::nullopt;
  return static_cast<size_t>(std::min<double>(number.get<double>(), UINT32_MAX));
}

void gather_usage(const Json& reply, Json& counts) {
  if (reply.is_array()) {
    for (const Json& chunk : reply) gather_usage(chunk, counts);
    return;
  }
  for (const Json* holder : {&reply_in(reply), &reply}) {
    if (const Json& reuse = member(*holder, "reprise", "reuse"); member(reuse, "kind").is_string())
      counts["reuse"] = reuse;
    for (const char* key : {"usage", "usageMetadata", "timings"}) {
      if (!member(*holder, key).is_object()) continue;
      for (const auto& [name, value] : holder->at(key).items()) {
        if (!value.is_null()) counts[key][name] = value;
      }
    }
  }
}

std::optional<ReportedUsage> read_reported_usage(const Json& reply) {
  ReportedUsage reported = usual_usage(member(reply, "usage"));
  if (!reported.has_cached && member(reply, "timings").contains("cache_n"))
    reported = llama_usage(reply.at("timings"));
  if (reply.contains("usageMetadata")) reported = gemini_usage(reply.at("usageMetadata"));
  Usage& usage = reported.usage;
  // Anthropic bills a compaction beside the counts of its reply.
  for (const Json& step : member(reply, "usage", "iterations")) {
    if (member(step, "type") == "compaction") usage.summaries.push_back(usual_usage(step).usage);
  }
  if (usage.prompt_tokens == 0 && usage.summaries.empty()) return std::nullopt;
  return reported;
}

}  // namespace reprise
