// Langfuse's observations: its API and its exports name fields in camel case, and its scheduled
// exports in snake case.
#include <algorithm>

#include "base/text.h"
#include "logs/formats.h"

namespace reprise::logs {
namespace {

// Langfuse counts each token under one name, so `input` is without those that were read or written.
// An SDK may also have passed on the provider's own object.
std::optional<ReportedUsage> observed_usage(const Json& details) {
  if (details.contains("prompt_tokens") || details.contains("input_tokens"))
    return read_reported_usage({{"usage", details}});
  size_t prompt = 0;
  std::optional<size_t> read;
  size_t written = 0;
  size_t long_written = 0;
  size_t output = 0;
  for (const auto& [name, value] : details.items()) {
    const size_t count = token_count(value).value_or(0);
    if (name.starts_with("output")) output += count;
    if (!contains_any(name, {"input", "cache"}) || contains_any(name, {"Cost", "cost"})) continue;
    prompt += count;
    if (contains_any(name, {"cached", "cache_read"})) read = read.value_or(0) + count;
    if (!contains_any(name, {"cache_creation", "cache_write"})) continue;
    written += count;
    if (contains_any(name, {"1h"})) long_written += count;
  }
  return counted_usage(prompt, read, written, long_written, output);
}

// LangChain's handler lists each tool as a message of its own.
Json observed_request(Json input) {
  if (input.is_string()) return {{"prompt", std::move(input)}};
  if (!input.is_array()) return input;
  Json request = Json::object();
  const bool has_items =
      std::ranges::any_of(input, [](auto& item) { return !item.contains("role"); });
  for (Json& item : input) {
    if (member(item, "role") == "tool" && member(item, "content").contains("function")) {
      request["tools"].push_back(take_member(item, "content"));
    } else {
      request[has_items ? "input" : "messages"].push_back(std::move(item));
    }
  }
  return request;
}

}  // namespace

std::optional<Reading> read_langfuse(Json& record) {
  const Json& type = member(record, "type");
  const Json& start = any_member(record, {"startTime", "start_time"});
  const bool is_in_trace = record.contains("traceId") || record.contains("trace_id");
  if (type != "GENERATION")
    return type.is_string() && !start.is_null() && is_in_trace ? std::optional(Reading())
                                                               : std::nullopt;

  Entry entry{.time = logged_time(start),
              .model = excerpt(string_in(
                  any_member(record, {"model", "providedModelName", "provided_model_name"})))};
  if (const Json& id = member(record, "id"); id.is_string())
    entry.key = "langfuse " + string_in(id);
  if (Json request = observed_request(embedded_json(take_member(record, "input")));
      !path_for(request).empty()) {
    request.emplace("model", entry.model);
    entry.set_request("", std::move(request));
  }
  entry.reported =
      observed_usage(embedded_json(any_member(record, {"usageDetails", "usage_details"})));
  if (!entry.reported) entry.reported = observed_usage(member(record, "usage"));
  entry.outcome = member(record, "level") == "ERROR" ? "failed" : "stop";
  return Reading{std::move(entry)};
}

}  // namespace reprise::logs
