#include "protocol/gemini_request.h"

#include <cctype>

#include "base/text.h"

namespace reprise::gemini {
namespace {

void read_parts(const Field& parts, ConversationBuilder& builder) {
  for (const Field& part : parts.items()) {
    if (part["text"] && part["thought"].flag()) {
      builder.add_reasoning(part["text"]);
    } else if (part["text"]) {
      builder.add_text(part["text"]);
    } else if (const Field call = either(part, "functionCall")) {
      builder.add_call("", call["name"].text(), call["args"].json(), call["args"]);
    } else if (const Field result = either(part, "functionResponse")) {
      builder.add_text(dump_json(result["response"].json()), result["response"]);
    } else {
      builder.add_unknown(part);
    }
  }
}

Role role_of(const Field& content) {
  if (content["role"].text_or_empty() == "model") return Role::kAssistant;
  const Field parts = content["parts"];
  return parts.size() > 0 && either(parts.at(0), "functionResponse") ? Role::kTool : Role::kUser;
}

}  // namespace

Field either(const Field& object, std::string_view camel) {
  if (Field found = object[camel]) return found;
  std::string snake;
  for (const char c : camel) snake += std::isupper(c) != 0 ? std::string{'_', c} : std::string{c};
  return object[lowercase(snake)];
}

Conversation read_conversation(const Field& body, ConversationBuilder& builder) {
  if (const Field system = either(body, "systemInstruction")) {
    builder.add_message(Role::kSystem, system);
    read_parts(system["parts"], builder);
  }
  for (const Field& content : body["contents"].items(kMaxMessages)) {
    builder.add_message(role_of(content), content);
    read_parts(content["parts"], builder);
    builder.add_extras(content);
  }
  for (const Field& group : body["tools"].items(kMaxTools)) {
    for (const Field& tool : either(group, "functionDeclarations").items(kMaxTools))
      builder.add_tool(read_tool(tool, tool["parameters"] ? "parameters" : "parametersJsonSchema"));
  }
  return builder.finish(body);
}

}  // namespace reprise::gemini
