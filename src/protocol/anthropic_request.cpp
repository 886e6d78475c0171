#include "protocol/anthropic_request.h"

#include <optional>
#include <utility>

#include "protocol/api.h"
#include "protocol/builtin_tools.h"
#include "protocol/conversation_builder.h"
#include "protocol/layout_field.h"
#include "protocol/settings.h"

namespace reprise::anthropic {
namespace {

// Blocks that record what Anthropic's own servers did or hid are left out.
bool is_left_out(std::string_view type, const ConversationBuilder& builder) {
  if (builder.is_local() && (type == "fallback" || type == "mcp_tool_listing")) return true;
  return type == "redacted_thinking" || type.ends_with("_tool_use") ||
         type.ends_with("_tool_result");
}

void read_blocks(const Field& content, ConversationBuilder& builder);

// None for a tool that only Anthropic can run or describe.
std::optional<Tool> read_own_tool(const Field& field, const ConversationBuilder& builder) {
  const std::string type = field["type"] ? field["type"].text() : "custom";
  const BuiltinTool* builtin = builder.is_local() ? find_builtin(type) : nullptr;
  if (type != "custom" && builtin == nullptr) return std::nullopt;
  if (builtin == nullptr) field["input_schema"].object();
  Tool tool = read_tool(field, "input_schema");
  if (builtin != nullptr) {
    tool.description = builtin->description;
    tool.parameters = builtin->as_function().parameters;
  }
  const Field examples = field["input_examples"];
  for (size_t i = 0; builder.is_local() && i < examples.size(); ++i) {
    if (tool.description) *tool.description += '\n';
    tool.description =
        std::move(tool.description).value_or("") + "Example: " + dump_json(examples.at(i).object());
  }
  return tool;
}

// Returns whether the block is about which tools there are.
bool read_tool_block(const Field& block, const std::string& type, ConversationBuilder& builder) {
  if (type == "tool_reference") {
    builder.add_text(block["tool_name"]);
    builder.add_found(block["tool_name"].text());
  } else if (type == "tool_search_tool_result") {
    for (const Field& reference : block["content"]["tool_references"].items(kMaxTools)) {
      builder.add_found(reference["tool_name"].text());
      builder.mark(read_cache_control(reference));
    }
  } else if (type == "tool_addition" && block["tool"]["definition"]) {
    const Field definition = block["tool"]["definition"];
    builder.mark(read_cache_control(definition));
    if (std::optional<Tool> tool = read_own_tool(definition, builder)) {
      tool->loading = Tool::Loading::kLate;
      builder.add_found(tool->name);
      builder.add_tool(std::move(*tool));
    }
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
    if (const Json& label = member(block.json(), key); !label.is_null() && !label.is_structured())
      builder.add_text(fmt::format("{}: {}", key, block[key].text()), block[key]);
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
  } else if (type == "image") {
    builder.add_image(block, [source = block["source"]] {
      if (source["type"].json() == "file")
        source.refuse("names a file, and this server stores none; send it in base64",
                      Fault::kUnsupported);
      return source[source["type"].json() == "url" ? "url" : "data"];
    });
  } else if (type == "document" || type == "audio") {
    builder.add_attachment(block, type);
  } else if (!read_tool_block(block, type, builder) && !is_left_out(type, builder)) {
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
  for (const Field& block : content.items()) read_block(block, builder);
}

// Of a message with `clear_at`, only the text goes.
void read_system_message(const Field& message, bool is_before_user, ConversationBuilder& builder) {
  const Field clear_at = message["clear_at"];
  const bool is_cleared = builder.is_local() && clear_at && clear_at.text() != "never";
  if (is_cleared && clear_at.text() != "next_user_message")
    clear_at.expected("never or next_user_message");
  const Field content = message["content"];
  if (!content && message["output_config"]) {
    if (!builder.is_local()) builder.add_message(Role::kSystem, message);
    return;
  }
  if (!is_cleared || !is_before_user) {
    builder.add_message(Role::kSystem, message);
    read_blocks(content, builder);
    builder.add_extras(message);
    return;
  }
  bool is_added = false;
  for (size_t i = 0; content.json().is_array() && i < content.size(); ++i) {
    if (content.at(i)["type"].text() == "text") continue;
    if (!std::exchange(is_added, true)) builder.add_message(Role::kSystem, message);
    read_block(content.at(i), builder);
  }
}

// Each result is a message of its own, and comes before what else the user says.
void read_message(const Field& message, ConversationBuilder& builder) {
  const std::string& name = message["role"].text();
  if (name != "user" && name != "assistant") message["role"].expected("user, assistant or system");
  const Field content = message["content"];
  if (name != "user" || !content.json().is_array()) {
    builder.add_message(name == "user" ? Role::kUser : Role::kAssistant, message);
    read_blocks(content, builder);
    return;
  }
  size_t results = 0;
  for (const Field& block : content.items()) {
    if (!is_tool_result(block.json())) continue;
    ++results;
    builder.add_message(Role::kTool, block).tool_call_id = block["tool_use_id"].text();
    if (block["is_error"].flag()) builder.add_text("Error:", block["is_error"]);
    if (block["status"].json() == "failed") builder.add_text("Error:", block["status"]);
    if (block["content"]) read_blocks(block["content"], builder);
    builder.mark(read_cache_control(block));
  }
  if (results > 0 && results == content.size()) return;
  builder.add_message(Role::kUser, message);
  for (size_t i = 0; i < content.size(); ++i) {
    if (!is_tool_result(content.json()[i])) read_block(content.at(i), builder);
  }
}

std::string read_effort(const Field& body) {
  const std::string thinking = body["thinking"]["type"].text_or_empty();
  return thinking == "disabled" ? "none" : body["output_config"]["effort"].text_or_empty();
}

// A system message may set the effort, and a `clear_thinking` edit drops older thinking.
void apply_thinking_edits(const Field& body, Conversation& conversation) {
  const Field messages = body["messages"];
  for (size_t i = 0; conversation.effort != "none" && i < messages.size(); ++i) {
    if (!messages.json()[i].contains("output_config")) continue;
    if (const Field effort = messages.at(i)["output_config"]["effort"]) {
      conversation.effort = effort.text();
      conversation.effort_path = effort.path();
    }
  }
  for (const Field& edit : body["context_management"]["edits"].items()) {
    const Field keep = edit["keep"];
    if (keep && keep.json() != "all" && keep["type"].text() != "all")
      keep_reasoning(conversation, keep["value"].count());
  }
}

void read_provider_layout(const Field& body, LayoutOptions& options) {
  using Mode = Compaction::Mode;
  constexpr size_t kUsualThreshold = 150'000;
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].text_or_empty().starts_with("tool_search_tool_"))
      options.search_tool = tool["name"].text();
  }
  for (const Field& edit : body["context_management"]["edits"].items()) {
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
  size_t last_user = 0;
  for (size_t i = 0; i < messages.size(kMaxMessages); ++i) {
    if (member(messages.json()[i], "role") == "user") last_user = i;
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    if (member(messages.json()[i], "role") == "system") {
      read_system_message(messages.at(i), i < last_user, builder);
      continue;
    }
    read_message(messages.at(i), builder);
    builder.add_extras(messages.at(i));
  }
  builder.mark(read_cache_control(body));

  for (const Field& entry : body["tools"].items(kMaxTools)) {
    if (std::optional<Tool> tool = read_own_tool(entry, builder))
      builder.add_tool(std::move(*tool), read_cache_control(entry));
  }

  Conversation conversation = builder.finish(body);
  conversation.effort = read_effort(body);
  conversation.effort_path = conversation.effort == "none" ? "thinking" : "output_config.effort";
  if (body["thinking"])
    conversation.template_variables.emplace("enable_thinking", conversation.effort != "none");
  conversation.continues =
      messages.size() > 0 && member(messages.json().back(), "role") != "system" &&
      !conversation.messages.empty() && conversation.messages.back().role == Role::kAssistant &&
      conversation.messages.back().tool_calls.empty() && !conversation.messages.back().is_settled &&
      !body["compaction"];
  return conversation;
}

Request read_request(const Json& json, const RequestDefaults& defaults) {
  const Field body(json);
  Request request = read_settings(body, "messages", defaults);
  if (!request.handle) require_messages(body["messages"]);
  ConversationBuilder builder(defaults.images);
  Conversation conversation = read_conversation(body, builder);
  if (conversation.messages.empty() && !request.handle)
    body["messages"].refuse("must have at least one message with content");
  apply_thinking_edits(body, conversation);
  request.prompts.emplace_back(std::move(conversation));
  read_provider_layout(body, request.layout);
  request.max_tokens = read_token_limit(body, "max_tokens", defaults);
  if (const Field budget = body["thinking"]["budget_tokens"])
    request.reasoning_budget = budget.count();
  request.compare_with = read_earlier_id(body["diagnostics"]["previous_message_id"]);
  add_stops(body["stop_sequences"], request);
  request.tool_choice = read_tool_choice(body["tool_choice"]);
  const Field current = body["output_config"]["format"];
  if (const Field format = current ? current : body["output_format"]) {
    set_output({{OutputFormat::Kind::kSchema, format["schema"].object(), true, format.path()}},
               request);
  }
  return request;
}

}  // namespace reprise::anthropic
