#include "chat/conversation.h"

#include <algorithm>
#include <array>
#include <utility>

namespace reprise {

std::string_view role_name(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"system", "user", "assistant", "tool"};
  return kNames[static_cast<size_t>(role)];
}

std::string ToolCall::text(bool custom) const {
  const Json& input = member(arguments, kCustomInput);
  return custom && input.is_string() ? input.get<std::string>() : dump_json(arguments);
}

const Tool* find_tool(std::span<const Tool> tools, std::string_view name) {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

Json tool_definition(const Tool& tool) {
  Json function = {{"name", tool.name}};
  if (tool.description) function["description"] = *tool.description;
  if (!tool.parameters.is_null()) function["parameters"] = tool.parameters;
  return {{"type", "function"}, {"function", std::move(function)}};
}

}  // namespace reprise
