// Tools that a client runs, but offers by their type alone, since the provider's model was trained
// on them. Our model is shown each as a function, whose arguments are what the client expects.
#pragma once

#include <string_view>

#include "chat/conversation.h"

namespace reprise {

struct BuiltinTool {
  /// Without the date of Anthropic's versions. In Responses, it is the tool's name too.
  std::string_view type;
  /// In Responses, the member of a `TYPE_call` item that has the arguments. Otherwise empty.
  std::string_view arguments_key;
  std::string_view description;
  std::string_view schema;

  Tool as_function() const;
};

/// By the `type` of a tool in a request. Null if there is none.
const BuiltinTool* find_builtin(std::string_view type);

/// The tool of Responses that `function` was made from, or null.
const BuiltinTool* builtin_behind(const Tool& function);

}  // namespace reprise
