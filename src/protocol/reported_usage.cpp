#include "protocol/reported_usage.h"

#include <algorithm>

namespace reprise {

std::optional<ReportedUsage> read_reported_usage(const Json& reply) {
  const Json& fields = member(reply, "usage");
  const auto count = [](const Json& holder, const char* key) {
    const Json& value = member(holder, key);
    return value.is_number_unsigned() ? std::min<size_t>(value.get<size_t>(), UINT32_MAX) : 0;
  };
  const Json& details = member(
      fields, fields.contains("prompt_tokens") ? "prompt_tokens_details" : "input_tokens_details");
  // Only Messages counts what it read and wrote apart from its input.
  const size_t read = count(fields, "cache_read_input_tokens");
  const size_t written = count(fields, "cache_creation_input_tokens");
  Usage usage{.prompt_tokens = fields.contains("prompt_tokens")
                                   ? count(fields, "prompt_tokens")
                                   : count(fields, "input_tokens") + read + written};
  if (usage.prompt_tokens == 0) return std::nullopt;
  usage.cached_tokens =
      std::min(std::max(read, count(details, "cached_tokens")), usage.prompt_tokens);
  usage.written_tokens = std::min(std::max(written, count(details, "cache_write_tokens")),
                                  usage.prompt_tokens - usage.cached_tokens);
  usage.long_written_tokens =
      std::min(count(member(fields, "cache_creation"), "ephemeral_1h_input_tokens") +
                   count(member(details, "cache_write_tokens_details"), "ttl_12h_tokens"),
               usage.written_tokens);
  usage.completion_tokens =
      std::max(count(fields, "completion_tokens"), count(fields, "output_tokens"));
  return ReportedUsage{
      usage, fields.contains("cache_read_input_tokens") || details.contains("cached_tokens")};
}

}  // namespace reprise
