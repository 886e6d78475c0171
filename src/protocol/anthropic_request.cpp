#include "protocol/anthropic_request.h"

#include <utility>

#include "base/text.h"
#include "protocol/conversation_builder.h"
#include "protocol/layout_field.h"
#include "protocol/settings.h"

namespace reprise::anthropic {
namespace {

// Of what Anthropic's own servers did or hid.
bool is_left_out(std::string_view type) {
  return type == "redacted_thinking" || type.ends_with("_tool_use") ||
         type.ends_with("_tool_result");
}

void read_blocks(const Field& content, ConversationBuilder& builder);

// Returns whether the block is about which tools there are.
bool read_tool_block(const Field& block, const std::string& type, ConversationBuilder& builder) {
  if (type == "tool_reference") {
    builder.add_text(block["tool_name"]);
    builder.add_found(block["tool_name"].text());
  } else if (type == "tool_search_tool_result") {
    const Field found = block["content"]["tool_references"];
    for (size_t i = 0; i < found.size(kMaxTools); ++i)
      builder.add_found(found.at(i)["tool_name"].text());
  } else if (type == "tool_addition" && block["tool"]["definition"]) {
    Tool tool = read_tool(block["tool"]["definition"], "input_schema");
    tool.loading = Tool::Loading::kLate;
    builder.add_found(tool.name);
    builder.add_tool(std::move(tool));
  } else if (type == "tool_addition") {
    builder.add_found(block["tool"]["name"].text());
  } else if (type == "tool_removal") {
    builder.add_text(fmt::format("Do not call the tool {} any more.", block["tool"]["name"].text()),
                     block);
  } else {
    return false;
  }
  return true;
}

void read_block(const Field& block, ConversationBuilder& builder) {
  const std::string& type = block["type"].text();
  for (const char* key : {"title", "source", "context"}) {
    if (const Json& label = member(block.json(), key); label.is_string())
      builder.add_text(fmt::format("{}: {}", key, label.get<std::string>()), block[key]);
  }
  if (type == "text") {
    builder.add_text(block["text"]);
  } else if (type == "thinking") {
    builder.add_reasoning(block["thinking"]);
  } else if (type == "tool_use") {
    builder.add_call(block["id"].text(), block["name"].text(), block["input"].object(),
                     block["input"]);
  } else if (type == "compaction") {
    builder.add_compaction(block, block["content"], true);
  } else if (type == "search_result") {
    read_blocks(block["content"], builder);
  } else if (type == "document" && block["source"]["type"].text() == "text") {
    builder.add_text(block["source"]["data"]);
  } else if (type == "document" && block["source"]["content"]) {
    read_blocks(block["source"]["content"], builder);
  } else if (type == "image" || type == "document" || type == "audio") {
    builder.add_attachment(block, type);
  } else if (!read_tool_block(block, type, builder) && !is_left_out(type)) {
    builder.add_unknown(block);
  }
  builder.mark(read_cache_control(block));
}

void read_blocks(const Field& content, ConversationBuilder& builder) {
  if (content.json().is_string()) {
    builder.add_text(content);
    return;
  }
  if (!content.json().is_array()) content.expected("a string or an array of blocks");
  for (size_t i = 0; i < content.size(); ++i) read_block(content.at(i), builder);
}

bool is_result(const Json& block) {
  return member(block, "type") == "tool_result";
}

// Each result is a message of its own, and comes before what else the user says.
void read_message(const Field& message, ConversationBuilder& builder) {
  const std::string& name = message["role"].text();
  if (name != "user" && name != "assistant" && name != "system")
    message["role"].expected("user, assistant or system");
  const Field content = message["content"];
  if (name != "user" || !content.json().is_array()) {
    builder.add_message(
        name == "user" ? Role::kUser : (name == "system" ? Role::kSystem : Role::kAssistant),
        message);
    read_blocks(content, builder);
    return;
  }
  size_t results = 0;
  for (size_t i = 0; i < content.size(); ++i) {
    const Field block = content.at(i);
    if (!is_result(block.json())) continue;
    ++results;
    builder.add_message(Role::kTool, block).tool_call_id = block["tool_use_id"].text();
    if (block["is_error"].flag()) builder.add_text("Error:", block["is_error"]);
    if (block["content"]) read_blocks(block["content"], builder);
    builder.mark(read_cache_control(block));
  }
  if (results > 0 && results == content.size()) return;
  builder.add_message(Role::kUser, message);
  for (size_t i = 0; i < content.size(); ++i) {
    if (!is_result(content.json()[i])) read_block(content.at(i), builder);
  }
}

std::string read_effort(const Field& body) {
  const std::string thinking = body["thinking"]["type"].text_or_empty();
  return thinking == "disabled" ? "none" : body["output_config"]["effort"].text_or_empty();
}

void read_provider_layout(const Field& body, LayoutOptions& options) {
  using Mode = Compaction::Mode;
  constexpr size_t kUsualThreshold = 150'000;
  for (size_t i = 0; i < body["tools"].size(); ++i) {
    const Field tool = body["tools"].at(i);
    if (tool["type"].text_or_empty().starts_with("tool_search_tool_"))
      options.search_tool = tool["name"].text();
  }
  const Field edits = body["context_management"]["edits"];
  for (size_t i = 0; i < edits.size(); ++i) {
    const Field edit = edits.at(i);
    if (!edit["type"].text().starts_with("compact_")) continue;
    options.compaction = {
        edit["pause_after_compaction"].flag() ? Mode::kPause : Mode::kInReply,
        edit["trigger"] ? read_threshold(edit["trigger"]["value"]) : kUsualThreshold,
        edit["instructions"].text_or_empty()};
  }
  if (const Field now = body["compaction"]) {
    if (now["type"].text() != "summarize") now["type"].expected("summarize");
    options.compaction = {Mode::kNow, std::nullopt, now["instructions"].text_or_empty()};
  }
}

ToolChoice read_tool_choice(const Field& field) {
  ToolChoice choice{.parallel = !field["disable_parallel_tool_use"].flag()};
  const std::string type = field ? field["type"].text() : "auto";
  if (type == "tool") return {ToolChoice::Mode::kRequired, {field["name"].text()}, false};
  if (type == "any") {
    choice.mode = ToolChoice::Mode::kRequired;
  } else if (type == "none") {
    choice.mode = ToolChoice::Mode::kNone;
  } else if (type != "auto") {
    field["type"].expected("auto, any, tool or none");
  }
  return choice;
}

}  // namespace

Conversation read_conversation(const Field& body, ConversationBuilder& builder) {
  if (const Field system = body["system"]; system) {
    builder.add_message(Role::kSystem, system);
    read_blocks(system, builder);
  }
  const Field messages = body["messages"];
  for (size_t i = 0; i < messages.size(kMaxMessages); ++i) {
    read_message(messages.at(i), builder);
    builder.add_extras(messages.at(i));
  }
  builder.mark(read_cache_control(body));

  // A tool of any other type is Anthropic's own, and has no schema.
  const Field tools = body["tools"];
  for (size_t i = 0; i < tools.size(kMaxTools); ++i) {
    const Field tool = tools.at(i);
    if (tool["type"] && tool["type"].text() != "custom") continue;
    tool["input_schema"].object();
    builder.add_tool(read_tool(tool, "input_schema"), read_cache_control(tool));
  }

  Conversation conversation = builder.finish(body);
  conversation.effort = read_effort(body);
  conversation.effort_path = conversation.effort == "none" ? "thinking" : "output_config.effort";
  if (body["thinking"])
    conversation.template_variables.emplace("enable_thinking", conversation.effort != "none");
  conversation.continues = messages.size() > 0 &&
                           conversation.messages.back().role == Role::kAssistant &&
                           conversation.messages.back().tool_calls.empty() &&
                           !conversation.messages.back().is_settled && !body["compaction"];
  return conversation;
}

Request read_request(const Json& json, const Sampling& defaults) {
  const Field body(json);
  Request request = read_settings(body, defaults);
  if (!request.handle) require_messages(body["messages"]);
  ConversationBuilder builder;
  request.prompts.emplace_back(read_conversation(body, builder));
  read_provider_layout(body, request.layout);
  request.max_tokens = read_token_limit(body["max_tokens"]);
  request.compare_with = read_earlier_id(body["diagnostics"]["previous_message_id"]);
  request.stop = read_stops(body["stop_sequences"]);
  request.tool_choice = read_tool_choice(body["tool_choice"]);
  for (const Field& format : {body["output_format"], body["output_config"]["format"]}) {
    if (format) request.output = {format["schema"].object(), true, format.path()};
  }
  return request;
}

}  // namespace reprise::anthropic
