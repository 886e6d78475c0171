// LiteLLM's spend logs (SpendLogsPayload), and what its callbacks log (StandardLoggingPayload).
#include <algorithm>

#include "base/text.h"
#include "logs/formats.h"

namespace reprise::logs {
namespace {

// LiteLLM may redact a prompt, and by default it cuts the middle out of a long text.
bool is_whole(const Json& value) {
  if (value.is_structured()) return std::ranges::all_of(value, is_whole);
  return string_in(value) != "redacted-by-litellm" &&
         string_in(value).find("(litellm_truncated skipped ") == std::string::npos;
}

Json litellm_request(Json& record) {
  Json request = embedded_json(take_member(record, "proxy_server_request"));
  if (request.contains("body")) request = take_member(request, "body");
  if (!path_for(request).empty()) return request;
  Json messages = embedded_json(take_member(record, "messages"));
  if (!messages.is_array() || messages.empty()) return nullptr;
  request = take_member(record, "model_parameters");
  if (!request.is_object()) request = Json::object();
  request["model"] = member(record, "model");
  const bool is_responses = contains_any(string_in(member(record, "call_type")), {"responses"});
  request[is_responses ? "input" : "messages"] = std::move(messages);
  return request;
}

}  // namespace

std::optional<Reading> read_litellm(Json& record) {
  if (!record.contains("call_type") && !record.contains("proxy_server_request"))
    return std::nullopt;
  const std::string& call = string_in(member(record, "call_type"));
  const bool is_reply = call.empty() || contains_any(call, {"completion", "messages", "responses",
                                                            "generate_content", "pass_through"});
  // LiteLLM's own cache has answered such a request, and no model has.
  const Json& hit = member(record, "cache_hit");
  if (!is_reply || hit == true || hit == "True") return Reading();

  Entry entry{.time = logged_time(member(record, "startTime")), .model = model_of("", record)};
  const Json& id = any_member(record, {"request_id", "id"});
  if (!id.is_null() && entry.time)
    entry.key = fmt::format("litellm {} {}", dump_json(id), *entry.time);
  if (Json request = litellm_request(record); !request.is_null() && is_whole(request))
    entry.set_request("", std::move(request));
  const Json metadata = embedded_json(take_member(record, "metadata"));
  entry.client = client_name(string_in(member(metadata, "user_agent")));
  entry.set_response(member(record, "response"));
  for (const Json* usage : {&member(metadata, "usage_object"), &std::as_const(record)}) {
    if (entry.reported && entry.reported->has_cached) break;
    auto other = read_reported_usage({{"usage", *usage}});
    if (other && (other->has_cached || !entry.reported)) entry.reported = std::move(other);
  }
  if (member(record, "status") == "failure") {
    entry.outcome = "failed";
    entry.reported.reset();  // LiteLLM has counted the prompt itself.
  }
  return Reading{std::move(entry)};
}

}  // namespace reprise::logs
