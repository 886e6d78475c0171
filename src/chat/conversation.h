// A conversation in one neutral form, whichever API it came through.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace reprise {

enum class Role : uint8_t { kSystem, kUser, kAssistant, kTool };

/// As chat templates spell it.
std::string_view role_name(Role role);

struct ToolCall {
  std::string id;
  std::string name;
  /// Parsed, with its keys in the client's order; or the client's string, if that is no JSON
  /// object.
  Json arguments;
};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::string name;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;
};

struct Conversation {
  std::vector<Message> messages;
  /// Function definitions in the Chat API's shape, which is the one that templates expect.
  Json tools = Json::array();
  /// Further variables for the template, such as `enable_thinking`.
  Json template_variables = Json::object();
};

}  // namespace reprise
