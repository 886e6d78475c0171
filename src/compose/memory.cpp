#include "compose/memory.h"

#include "base/digest.h"
#include "base/text.h"

namespace reprise::compose {

std::string key_after(const std::string& key, const Message& message) {
  std::string text = key;
  const auto add = [&](std::string_view tag, std::string_view value) {
    text += fmt::format("\n{} {} ", tag, value.size());
    text += value;
  };
  if (message.role == Role::kAssistant) {
    std::string solid = message.content;
    std::erase_if(solid, [](char c) { return kWhitespace.find(c) != std::string_view::npos; });
    add("assistant", solid);
  } else {
    add(role_name(message.role), message.content);
  }
  for (const ToolCall& call : message.tool_calls) {
    add("call", call.name);
    add("arguments", dump_json(Json(nlohmann::json(call.arguments))));
  }
  return sha256_hex(text);
}

}  // namespace reprise::compose
