#include "compose/own_tools.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/text.h"

namespace reprise::compose {
namespace {

Json object_schema(Json properties, const char* required) {
  return {{"type", "object"},
          {"properties", std::move(properties)},
          {"required", Json::array({required})}};
}

Tool skill_tool(const SkillSet& set) {
  Json names = Json::array();
  for (const std::string& name : std::views::keys(set.skills)) names.push_back(name);
  return {"load_skill",
          "Load a Skill's instructions before a task that it fits, or a file that they mention.",
          object_schema({{"name", {{"type", "string"}, {"enum", std::move(names)}}},
                         {"file", {{"type", "string"}, {"description", "Its path in the Skill"}}}},
                        "name")};
}

Tool search_tool(std::string name) {
  return {std::move(name),
          "Find more tools. Search before you say that you have no tool for a task.",
          object_schema({{"query", {{"type", "string"}, {"description", "What the tool must do"}}}},
                        "query")};
}

std::string argument(const ToolCall& call, const char* key) {
  return std::string(trim(string_in(member(call.arguments, key))));
}

Message result_of(const ToolCall& call, std::string content) {
  return {.role = Role::kTool,
          .content = std::move(content),
          .tool_call_id = call.id,
          .path = "reprise",
          .extras = {.path = "reprise"},
          .is_settled = true};
}

}  // namespace

OwnTools add_own_tools(const LayoutOptions& options, const SkillSet* router,
                       std::vector<Tool>& tools) {
  const auto add = [&](Tool tool) {
    if (find_tool(tools, tool.name) != nullptr) return std::string();
    tool.path = "tools";
    const auto place = std::ranges::lower_bound(tools, tool.name, {}, &Tool::name);
    return tools.insert(place, std::move(tool))->name;
  };
  OwnTools own;
  if (router != nullptr && options.skill_tool) own.load_skill = add(skill_tool(*router));
  const bool can_search = std::ranges::count(tools, Tool::Loading::kDeferred, &Tool::loading) > 0 &&
                          std::ranges::none_of(tools, &Tool::searches);
  // A template says how to call a tool only if it is given one.
  const bool needs_one = !tools.empty() && std::ranges::none_of(tools, &Tool::is_up_front);
  if ((can_search && options.model_searches) || needs_one)
    own.search =
        add(search_tool(options.search_tool.empty() ? "search_tools" : options.search_tool));
  return own;
}

Message answer_skill_call(const ToolCall& call, const SkillSet& skills) {
  const Skill* skill = skills.find(argument(call, "name"));
  if (skill == nullptr) return result_of(call, "Error: " + skills.unknown(argument(call, "name")));
  const std::string file = argument(call, "file");
  const bool wants_file = !file.empty() && lowercase(file) != "skill.md";
  if (skill->file.empty() && (wants_file || skill->body.empty()))
    return result_of(call, fmt::format("Error: the Skill {} has been removed.", skill->name));
  if (wants_file) {
    try {
      return result_of(call, read_skill_file(*skill, file));
    } catch (const Error& error) {
      return result_of(call, fmt::format("Error: {}", error.what()));
    }
  }
  Message result = result_of(call, fmt::format("The Skill {} is loaded.", skill->name));
  result.extras.skills = {skill->name};
  return result;
}

Message answer_search(const ToolCall& call, ToolIndex& index, size_t matches) {
  std::vector<std::string> found = index.search(argument(call, "query"), matches);
  Message result =
      result_of(call, found.empty() ? "No tool matches. Give other words as 'query'."
                                    : fmt::format("Found: {}", fmt::join(found, ", ")));
  result.extras.tools = std::move(found);
  return result;
}

}  // namespace reprise::compose
