#include "protocol/responses_request.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "protocol/openai_parts.h"
#include "protocol/settings.h"

namespace reprise::responses {
namespace {

// The traces of tools that the provider ran.
bool is_hosted(std::string_view type) {
  return type.starts_with("mcp_") || type.ends_with("_call") || type.ends_with("_output");
}

void read_reasoning(const Field& item, ConversationBuilder& builder) {
  const Field parts = item[item["content"].size() > 0 ? "content" : "summary"];
  for (size_t i = 0; i < parts.size(); ++i) {
    builder.assistant(item);
    builder.add_reasoning(parts.at(i)["text"]);
  }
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
  } else if (type == "reasoning") {
    read_reasoning(item, builder);
  } else if (type == "function_call" || type == "custom_tool_call") {
    builder.assistant(item);
    openai::read_call(item, item["call_id"], builder);
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    builder.add_message(Role::kTool, item).tool_call_id = item["call_id"].text_or_empty();
    openai::read_content(item["output"], body, builder);
  } else if (type == "additional_tools") {
    openai::read_tools(item["tools"], builder);
  } else if (!is_hosted(type)) {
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
  for (const Field& items : {Field(earlier, "previous_response_id"), body["input"]}) {
    for (size_t i = 0; i < items.size(kMaxMessages); ++i) read_item(items.at(i), body, builder);
  }
  openai::read_cache_options(body, builder);
  openai::read_tools(body["tools"], builder);
  Conversation conversation = builder.finish(body);
  conversation.effort = body["reasoning"]["effort"].text_or_empty();
  conversation.effort_path = "reasoning.effort";
  return conversation;
}

Request read_request(const Json& json, const Json& earlier, const Sampling& defaults) {
  const Field body(json);
  Request request = read_settings(body, defaults);
  allow_only(body["background"], Json::array({false}), "is not supported");
  allow_only(body["top_logprobs"], Json::array({0}), "is not supported; use Chat Completions");
  allow_only(body["conversation"], Json::array(), "is not supported; use 'previous_response_id'");
  allow_only(body["prompt"], Json::array(), "is not supported; send its text as 'instructions'");

  ConversationBuilder builder;
  Conversation conversation = read_conversation(body, earlier, builder);
  if (conversation.messages.empty() && !request.handle)
    body["input"].refuse("must have at least one message");
  request.prompts.emplace_back(std::move(conversation));

  request.max_tokens = read_token_limit(body["max_output_tokens"]);
  if (body["prompt_cache_options"]["prewarm"].flag()) request.max_tokens = 0;
  request.compare_with = read_earlier_id(body["prompt_cache_options"]["comparison_response_id"]);
  request.tool_choice = openai::read_tool_choice(body);
  request.output = openai::read_output_format(body["text"]["format"]);
  return request;
}

}  // namespace reprise::responses
