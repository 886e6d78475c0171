#include "chat/conversation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

namespace reprise {

std::string_view role_name(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"system", "user", "assistant", "tool"};
  return kNames[static_cast<size_t>(role)];
}

std::string ToolCall::text(bool custom) const {
  if (arguments.is_string()) return arguments.get<std::string>();
  const Json& input = member(arguments, kCustomInput);
  return custom && input.is_string() ? input.get<std::string>() : dump_json(arguments);
}

std::string Conversation::brief_left_out() const {
  const size_t shown = std::min<size_t>(left_out.size(), 8);
  return fmt::format(
      "{}{}", fmt::join(std::span(left_out).first(shown), ", "),
      shown < left_out.size() ? fmt::format(", and {} more", left_out.size() - shown) : "");
}

std::string Conversation::drop_volatile_suffix() {
  if (volatile_suffix == 0) return "";
  const auto last = messages.end() - (continues ? 2 : 1);
  std::string values = last->content.substr(last->content.size() - volatile_suffix);
  last->added_after -= volatile_suffix;
  last->content.resize(last->content.size() - std::exchange(volatile_suffix, 0));
  if (last->content.empty() && last->is_settled) messages.erase(last);
  return values;
}

const Tool* find_tool(std::span<const Tool> tools, std::string_view name) {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

void sort_tools(std::vector<Tool>& tools) {
  const auto is_late = [](const Tool& tool) { return tool.loading == Tool::Loading::kLate; };
  std::ranges::stable_sort(tools, {}, [&](const Tool& tool) {
    return std::tuple(std::string_view(tool.name), is_late(tool), is_late(tool) ? ~tool.index : 0);
  });
  const auto repeats = std::ranges::unique(
      tools, [&](const Tool& a, const Tool& b) { return a.name == b.name && is_late(b); });
  tools.erase(repeats.begin(), repeats.end());
}

Json tool_definition(const Tool& tool) {
  Json function = {{"name", tool.name}};
  if (tool.description) function["description"] = *tool.description;
  if (!tool.parameters.is_null()) function["parameters"] = tool.parameters;
  return {{"type", "function"}, {"function", std::move(function)}};
}

}  // namespace reprise
