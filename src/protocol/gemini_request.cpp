#include "protocol/gemini_request.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace reprise::gemini {
namespace {

void read_parts(const Field& parts, ConversationBuilder& builder) {
  for (size_t i = 0; i < parts.size(); ++i) {
    const Field part = parts.at(i);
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
  const Field contents = body["contents"];
  for (size_t i = 0; i < contents.size(kMaxMessages); ++i) {
    builder.add_message(role_of(contents.at(i)), contents.at(i));
    read_parts(contents.at(i)["parts"], builder);
    builder.add_extras(contents.at(i));
  }
  for (size_t i = 0; i < body["tools"].size(kMaxTools); ++i) {
    const Field tools = either(body["tools"].at(i), "functionDeclarations");
    for (size_t j = 0; j < tools.size(kMaxTools); ++j) {
      const Field tool = tools.at(j);
      builder.add_tool(read_tool(tool, tool["parameters"] ? "parameters" : "parametersJsonSchema"));
    }
  }
  return builder.finish(body);
}

}  // namespace reprise::gemini
