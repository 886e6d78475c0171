#include "protocol/openai_messages.h"

#include "base/text.h"

namespace reprise::openai {
namespace {

constexpr size_t kMaxMessages = 100'000;
constexpr size_t kMaxTools = 10'000;

Role read_role(const Field& field) {
  for (const Role role : {Role::kSystem, Role::kUser, Role::kAssistant, Role::kTool}) {
    if (field.text() == role_name(role)) return role;
  }
  if (field.text() != "developer") field.expected("system, developer, user, assistant or tool");
  return Role::kSystem;
}

ToolCall read_tool_call(const Field& field) {
  const Field function = field["function"];
  ToolCall call{field["id"].text_or_empty(), function["name"].text(), function["arguments"].text()};
  try {
    constexpr size_t kMaxArgumentValues = 100'000;
    Json parsed = parse_json(function["arguments"].text(), kMaxArgumentValues);
    if (parsed.is_object()) call.arguments = std::move(parsed);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a model's broken call stays its text.
  }
  return call;
}

Message read_message(const Field& field) {
  Message message;
  field.object();
  message.role = read_role(field["role"]);
  if (field["content"] || message.role != Role::kAssistant) {
    message.content = read_content(field["content"]);
  }
  message.name = field["name"].text_or_empty();
  message.reasoning = field[field["reasoning"] ? "reasoning" : "reasoning_content"].text_or_empty();
  message.tool_call_id = field["tool_call_id"].text_or_empty();
  const Field calls = field["tool_calls"];
  for (size_t i = 0; i < calls.size(); ++i)
    message.tool_calls.push_back(read_tool_call(calls.at(i)));
  return message;
}

}  // namespace

std::string read_content(const Field& field) {
  if (field.json().is_string()) return field.text();
  if (!field.json().is_array()) field.expected("a string or an array of parts");
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    const Field part = field.at(i);
    const std::string& type = part["type"].text();
    if (type != "text" && type != "refusal") {
      part.refuse(fmt::format("is of type {}, and this model reads text only", excerpt(type)),
                  Fault::kUnsupported);
    }
    if (i > 0) text += '\n';
    text += part[type].text();
  }
  return text;
}

Conversation read_conversation(const Field& body, bool may_be_empty) {
  Conversation conversation;
  const Field messages = body["messages"];
  if (!messages && !may_be_empty) messages.expected("an array");
  if (messages.size(kMaxMessages) == 0 && !may_be_empty)
    messages.refuse("must have at least one message");
  for (size_t i = 0; i < messages.size(); ++i) {
    conversation.messages.push_back(read_message(messages.at(i)));
  }
  const Field tools = body["tools"];
  for (size_t i = 0; i < tools.size(kMaxTools); ++i) {
    tools.at(i)["function"]["name"].text();
    conversation.tools.push_back(tools.at(i).json());
  }
  if (const Field variables = body["chat_template_kwargs"]) {
    conversation.template_variables = variables.object();
  }
  return conversation;
}

}  // namespace reprise::openai
