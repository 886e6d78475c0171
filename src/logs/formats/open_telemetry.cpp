// A span by OpenTelemetry's conventions for generative AI, as OTLP's JSON or the console exporter
// has it. Its messages become a request of Chat Completions.
#include <map>

#include "base/text.h"
#include "logs/formats.h"

namespace reprise::logs {
namespace {

Json flat_attributes(Json attributes);

// OTLP wraps each value in an object whose one key names its type.
Json unwrapped(Json any) {
  if (!any.is_object() || any.empty()) return nullptr;
  if (any.contains("kvlistValue")) return flat_attributes(take_member(any.front(), "values"));
  if (!any.contains("arrayValue")) return std::move(any.front());
  Json list = Json::array();
  for (Json& item : take_member(any.front(), "values")) list.push_back(unwrapped(std::move(item)));
  return list;
}

Json flat_attributes(Json attributes) {
  if (attributes.is_object()) return attributes;
  Json::object_t flat;
  for (Json& pair : attributes)
    flat.emplace_back(string_in(member(pair, "key")), unwrapped(take_member(pair, "value")));
  return flat;
}

std::string as_text(const Json& value) {
  return value.is_string() ? string_in(value) : dump_json(value);
}

void add_message(Json message, Json& messages) {
  if (!message.contains("parts")) return messages.push_back(std::move(message));
  Json chat = {{"role", member(message, "role")}, {"content", Json::array()}};
  if (chat["role"] == "tool") chat["role"] = "user";
  for (const Json& part : message["parts"]) {
    const Json type = member(part, "type");
    const std::string id = string_in(member(part, "id"));
    if (type == "tool_call") {
      const Json call = {{"name", member(part, "name")},
                         {"arguments", as_text(member(part, "arguments"))}};
      chat["tool_calls"].push_back({{"id", id}, {"type", "function"}, {"function", call}});
    } else if (type == "tool_call_response") {
      messages.push_back({{"role", "tool"},
                          {"tool_call_id", id},
                          {"content", as_text(any_member(part, {"response", "result"}))}});
    } else if (type == "reasoning") {
      chat["reasoning_content"] = as_text(member(part, "content"));
    } else {
      chat["content"].push_back(
          text_part(Api::kChat, as_text(type == "text" ? member(part, "content") : part)));
    }
  }
  if (!chat["content"].empty() || chat.contains("tool_calls")) messages.push_back(std::move(chat));
}

// Before version 1.37 of the conventions, instruments wrote gen_ai.prompt.0.role and so on.
void add_numbered_messages(const Json& attributes, Json& messages) {
  constexpr std::string_view kPrefix = "gen_ai.prompt.";
  std::map<uint64_t, std::map<std::string, std::string>> fields;
  for (const auto& [key, value] : attributes.items()) {
    if (key.starts_with(kPrefix))
      fields[std::strtoull(&key[kPrefix.size()], nullptr, 10)]
            [key.substr(key.find('.', kPrefix.size()) + 1)] = as_text(value);
  }
  for (auto& [number, field] : fields) {
    Json message = {{"role", field["role"].empty() ? "user" : field["role"]},
                    {"content", field["content"]}};
    if (field["role"] == "tool") message["tool_call_id"] = field["tool_call_id"];
    for (size_t index = 0;; ++index) {
      const auto of_call = [&](const char* name) {
        return field[fmt::format("tool_calls.{}.{}", index, name)];
      };
      if (of_call("name").empty()) break;
      message["tool_calls"].push_back(
          {{"id", of_call("id")},
           {"type", "function"},
           {"function", {{"name", of_call("name")}, {"arguments", of_call("arguments")}}}});
    }
    messages.push_back(std::move(message));
  }
}

Json span_request(Json& attributes, const std::string& model) {
  Json messages = Json::array();
  for (Json& message : embedded_json(take_member(attributes, "gen_ai.input.messages")))
    add_message(std::move(message), messages);
  if (messages.empty()) add_numbered_messages(attributes, messages);
  if (messages.empty()) return nullptr;
  Json system = embedded_json(take_member(attributes, "gen_ai.system_instructions"));
  Json request = {{"model", model}, {"messages", Json::array()}};
  if (!system.is_null())
    add_message({{"role", "system"}, {system.is_array() ? "parts" : "content", std::move(system)}},
                request["messages"]);
  for (Json& message : messages) request["messages"].push_back(std::move(message));
  for (Json& tool : embedded_json(take_member(attributes, "gen_ai.tool.definitions"))) {
    if (!tool.contains("function")) tool = {{"type", "function"}, {"function", std::move(tool)}};
    request["tools"].push_back(std::move(tool));
  }
  return request;
}

std::optional<ReportedUsage> span_usage(const Json& attributes) {
  const auto count = [&](std::initializer_list<const char*> names) {
    std::optional<size_t> found;
    for (const char* name : names) {
      if (!found) found = token_count(member(attributes, std::string("gen_ai.usage.") + name));
    }
    return found;
  };
  size_t prompt = count({"input_tokens", "prompt_tokens"}).value_or(0);
  const std::optional<size_t> read =
      count({"cache_read.input_tokens", "cache_read_input_tokens", "input_tokens.cached"});
  const size_t written = count({"cache_creation.input_tokens", "cache_write.input_tokens",
                                "cache_creation_input_tokens"})
                             .value_or(0);
  // The input should include both. Some instruments pass on Anthropic's count, which does not.
  if (prompt < read.value_or(0) + written) prompt += read.value_or(0) + written;
  return counted_usage(prompt, read, written, 0,
                       count({"output_tokens", "completion_tokens"}).value_or(0));
}

}  // namespace

std::optional<Reading> read_open_telemetry(Json& record) {
  const Json& id = record.contains("context") ? member(record, "context", "span_id")
                                              : any_member(record, {"spanId", "span_id"});
  if (!member(record, "attributes").is_structured() && id.is_null()) return std::nullopt;
  if (!record.contains("name") && id.is_null()) return std::nullopt;
  Json attributes = flat_attributes(take_member(record, "attributes"));
  // An agent's span has the sums of the calls within it.
  const Json& operation = member(attributes, "gen_ai.operation.name");
  if (!operation.is_null() && operation != "chat" && operation != "text_completion" &&
      operation != "generate_content")
    return Reading();

  Entry entry{.time = logged_time(
                  any_member(record, {"startTimeUnixNano", "start_time_unix_nano", "start_time"})),
              .model = excerpt(string_in(
                  any_member(attributes, {"gen_ai.request.model", "gen_ai.response.model"}))),
              .reported = span_usage(attributes)};
  // An SDK and an instrument around it may each have a span for one call.
  entry.set_reply_id(string_in(member(attributes, "gen_ai.response.id")));
  if (entry.key.empty() && !string_in(id).empty()) entry.key = "span " + string_in(id);
  entry.body = span_request(attributes, entry.model);
  const Json& status = any_member(member(record, "status"), {"code", "status_code"});
  const bool has_failed =
      attributes.contains("error.type") || status == 2 || string_in(status).ends_with("ERROR");
  if (entry.body.is_null() && !entry.reported && (!has_failed || entry.model.empty()))
    return Reading();
  entry.outcome = has_failed ? "failed" : "stop";
  return Reading{std::move(entry)};
}

}  // namespace reprise::logs
