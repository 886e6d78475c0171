#include "protocol/responses_request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "protocol/builtin_tools.h"
#include "protocol/layout_field.h"
#include "protocol/openai_parts.h"
#include "protocol/settings.h"

namespace reprise::responses {
namespace {

// The traces of tools that the provider ran.
bool is_hosted(std::string_view type) {
  return type.starts_with("mcp_") || type.ends_with("_call") || type.ends_with("_output");
}

void read_reasoning(const Field& item, ConversationBuilder& builder) {
  for (const Field& part : item[item["content"].size() > 0 ? "content" : "summary"].items()) {
    builder.assistant(item);
    builder.add_reasoning(part["text"]);
  }
}

// A search that a server has run is part of its reply, and one by the client is a call.
void read_search(const Field& item, bool is_output, ConversationBuilder& builder) {
  const bool is_clients = item["execution"].text_or_empty() == "client";
  if (is_output && is_clients) {
    builder.add_message(Role::kTool, item).tool_call_id = item["call_id"].text_or_empty();
    const std::vector<std::string> names = openai::read_late_tools(item["tools"], builder);
    builder.add_text(
        names.empty() ? "No tool matches." : fmt::format("Found: {}", fmt::join(names, ", ")),
        item);
    return;
  }
  builder.assistant(item);
  if (is_output) {
    openai::read_late_tools(item["tools"], builder);
  } else if (const Field given = item["arguments"]; is_clients) {
    builder.add_call(item["call_id"].text_or_empty(), openai::kSearchTool,
                     given.json().is_string() ? parse_arguments(given.text()) : given.object(),
                     given);
  }
}

void read_shell_output(const Field& outputs, ConversationBuilder& builder) {
  for (const Field& output : outputs.items()) {
    for (const char* stream : {"stdout", "stderr"}) {
      if (!output[stream].text_or_empty().empty()) builder.add_text(output[stream]);
    }
    const Field outcome = output["outcome"];
    builder.add_text(outcome["type"].text() == "timeout"
                         ? "Timed out"
                         : fmt::format("Exit code: {}", outcome["exit_code"].integer(INT64_MIN)),
                     outcome);
  }
}

// Returns whether the item is a call of a built-in tool, or the output of one.
bool read_builtin_item(const Field& item, std::string_view type, const Field& body,
                       ConversationBuilder& builder) {
  const BuiltinTool* builtin = find_builtin(type.substr(0, type.find("_call")));
  if (builtin == nullptr || !builder.is_local()) return false;
  const std::string id = item[item["call_id"] ? "call_id" : "id"].text_or_empty();
  if (type.ends_with("_call")) {
    const Field given = item[builtin->arguments_key];
    Json arguments = Json::object();
    // SDKs fill in what the model has left out.
    for (const auto& [key, value] : given.object().items()) {
      if (!value.is_null()) arguments.get_ref<Json::object_t&>().emplace_back(key, value);
    }
    builder.assistant(item);
    builder.add_call(id, std::string(builtin->type), std::move(arguments), given);
    return true;
  }
  builder.add_message(Role::kTool, item).tool_call_id = id;
  if (builtin->type == "apply_patch") builder.add_text(item["status"]);
  if (builtin->type == "shell") {
    read_shell_output(item["output"], builder);
  } else if (item["output"]) {
    openai::read_content(item["output"], body, builder);
  }
  builder.add_extras(item);
  return true;
}

void read_reasoning_context(const Field& context, Conversation& conversation) {
  if (!context || context.text() == "auto" || context.text() == "all_turns") return;
  if (context.text() != "current_turn") context.expected("auto, current_turn or all_turns");
  const auto last = std::find_if(conversation.messages.rbegin(), conversation.messages.rend(),
                                 [](const Message& one) { return one.role != Role::kSystem; });
  keep_reasoning(conversation,
                 last != conversation.messages.rend() && last->role != Role::kUser ? 1 : 0);
}

void read_provider_layout(const Field& body, LayoutOptions& options) {
  for (const Json& tool : body["tools"].json()) {
    if (member(tool, "type") == openai::kSearchTool && member(tool, "execution") != "client")
      options.search_tool = openai::kSearchTool;
  }
  for (const Field& edit : body["context_management"].items()) {
    if (edit["type"].text() != "compaction") continue;
    const Field threshold = edit["compact_threshold"];
    options.compaction = {Compaction::Mode::kInReply,
                          threshold ? read_threshold(threshold) : SIZE_MAX};
  }
  if (const Json& items = body["input"].json();
      !items.empty() && member(items.back(), "type") == "compaction_trigger")
    options.compaction = {Compaction::Mode::kNow};
}

// A reply's reasoning, text and calls are items of their own here, and one message to us.
void read_item(const Field& item, const Field& body, ConversationBuilder& builder) {
  item.object();
  const std::string type = item["type"] ? item["type"].text() : "message";
  if (type == "message") {
    if (const Role role = openai::read_role(item["role"]); role == Role::kAssistant) {
      builder.assistant(item);
    } else {
      builder.add_message(role, item);
    }
    openai::read_content(item["content"], body, builder);
    builder.add_extras(item);
  } else if (type == "reasoning") {
    read_reasoning(item, builder);
  } else if (type == "function_call" || type == "custom_tool_call") {
    builder.assistant(item);
    openai::read_call(item, item["call_id"], builder);
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    builder.add_message(Role::kTool, item).tool_call_id = item["call_id"].text_or_empty();
    openai::read_content(item["output"], body, builder);
    builder.add_extras(item);
  } else if (type == "additional_tools" && !builder.has_dialogue()) {
    openai::read_tools(item["tools"], builder);
  } else if (type == "additional_tools") {
    builder.add_message(Role::kSystem, item);
    openai::read_late_tools(item["tools"], builder);
  } else if (type == "tool_search_call" || type == "tool_search_output") {
    read_search(item, type == "tool_search_output", builder);
  } else if (type == "compaction") {
    builder.add_compaction(item, item["content"], false);
  } else if (!read_builtin_item(item, type, body, builder) && !is_hosted(type) &&
             type != "compaction_trigger") {
    builder.add_unknown(item);
  }
}

}  // namespace

Json& input_items(Json& body) {
  Json& input = body["input"];
  if (input.is_null()) input = Json::array();
  if (input.is_string()) input = Json::array({{{"role", "user"}, {"content", std::move(input)}}});
  if (!input.is_array()) Field(body)["input"].expected("a string or an array of items");
  return input;
}

Conversation read_conversation(const Field& body, const Json& earlier,
                               ConversationBuilder& builder) {
  if (const Field instructions = body["instructions"]) {
    builder.add_message(Role::kSystem, instructions);
    builder.add_text(instructions);
  }
  for (const Field& list : {Field(earlier, "previous_response_id"), body["input"]}) {
    for (const Field& item : list.items(kMaxMessages)) read_item(item, body, builder);
  }
  openai::read_cache_options(body, builder);
  openai::read_tools(body["tools"], builder);
  Conversation conversation = builder.finish(body);
  conversation.effort = body["reasoning"]["effort"].text_or_empty();
  conversation.effort_path = "reasoning.effort";
  return conversation;
}

Request read_request(const Json& json, const Json& earlier, const RequestDefaults& defaults) {
  const Field body(json);
  Request request = read_settings(body, "responses", defaults);
  ConversationBuilder builder(defaults.images);
  Conversation conversation = read_conversation(body, earlier, builder);
  if (conversation.messages.empty() && !request.handle)
    body["input"].refuse("must have at least one message");
  read_reasoning_context(body["reasoning"]["context"], conversation);
  request.prompts.emplace_back(std::move(conversation));
  read_provider_layout(body, request.layout);
  // The search is the one built-in tool that this server runs.
  if (const Field most = body["max_tool_calls"]) {
    most.integer(0);
    if (!request.layout.search_tool.empty())
      most.refuse("cannot limit the server's tool_search", Fault::kUnsupported);
  }

  request.max_tokens = read_token_limit(body, "max_output_tokens", defaults);
  if (body["prompt_cache_options"]["prewarm"].flag()) request.max_tokens = 0;
  request.compare_with = read_earlier_id(body["prompt_cache_options"]["comparison_response_id"]);
  request.tool_choice = openai::read_tool_choice(body);
  set_output(openai::read_output_format(body["text"]["format"]), request);
  return request;
}

}  // namespace reprise::responses
