#include "insight/subagent.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/text.h"

namespace reprise::insight {
namespace {

Outline tools_of(Outline outline) {
  return {outline.begin(),
          std::ranges::partition_point(outline, [](const Slot& slot) { return slot->is_tool(); })};
}

bool starts_agents(std::string_view tool) {
  const std::string name = lowercase(tool);
  return name == "task" || name == "new_task" || contains_any(name, {"agent", "delegat"});
}

}  // namespace

// An agent may put text of its own before the task, so the task's end is looked for.
bool delegates_to(Outline earlier, Outline later) {
  constexpr size_t kLeast = 24;
  constexpr size_t kProbe = 64;
  if (earlier.empty() || earlier.back()->kind != Piece::Kind::kCall) return false;
  const auto asked = std::ranges::find(std::views::reverse(later), Role::kUser,
                                       [](const Slot& slot) { return slot->role; });
  if (asked == later.rend()) return false;
  std::string_view task = trim((*asked)->text);
  if (task.size() < kLeast) return false;
  if (task.size() > kProbe)
    task.remove_prefix(whole_characters(task.substr(0, task.size() - kProbe)));
  const std::string end = dump_json(task).substr(1);
  for (const Slot& slot : std::views::reverse(earlier)) {
    if (slot->kind != Piece::Kind::kCall) break;
    if (slot->text.find(end) != std::string::npos) return true;
  }
  return false;
}

bool has_subagents_tools(Outline earlier, Outline later) {
  const Outline had = tools_of(earlier);
  const Outline has = tools_of(later);
  if (has.size() >= had.size()) return false;
  std::set<std::string_view> lacked;
  for (const Slot& slot : had) lacked.insert(slot->name);
  return std::ranges::all_of(has, [&](const Slot& slot) { return lacked.erase(slot->name) > 0; }) &&
         std::ranges::any_of(lacked, starts_agents);
}

}  // namespace reprise::insight
