// The tools that the server adds to a conversation, and answers itself.
#pragma once

#include <string>
#include <vector>

#include "chat/conversation.h"
#include "compose/skill_folder.h"
#include "compose/tool_index.h"

namespace reprise::compose {

/// The tools' names. Each is empty if the conversation has no such tool.
struct OwnTools {
  std::string load_skill;
  std::string search;

  bool any() const { return !load_skill.empty() || !search.empty(); }
  bool include(std::string_view name) const {
    return !name.empty() && (name == load_skill || name == search);
  }
};

/// Adds the tools that the request needs. A client's tool of the same name takes the place of ours.
OwnTools add_own_tools(const LayoutOptions& options, const SkillSet* router,
                       std::vector<Tool>& tools);

/// These return a call's result, with what is loaded in its extras, or else the call's mistake.
Message answer_skill_call(const ToolCall& call, const SkillSet& skills);
Message answer_search(const ToolCall& call, ToolIndex& index, size_t matches);

}  // namespace reprise::compose
