// A custom tool's grammar, as a part of the grammar of a whole reply.
#pragma once

#include <string>
#include <string_view>

#include "chat/conversation.h"

namespace reprise {

struct CustomGrammar {
  /// In llguidance's Lark.
  std::string rules;
  /// If not empty, the one terminal that the rules define. Otherwise they are a grammar by
  /// themselves, with its own `start`.
  std::string terminal;
};

/// If `is_in_json`, the text is the inside of a JSON string, and so has escapes. The names of
/// terminals start with `prefix`. Throws Error.
CustomGrammar custom_grammar(const Tool& tool, bool is_in_json, std::string_view prefix);

}  // namespace reprise
