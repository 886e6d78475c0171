#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "prompt/reply_format.h"

namespace reprise {

/// The calls, without ids, in what stands between a format's `open` and `close`. None if any of it
/// is broken. `constrained` says that our grammar shaped it.
std::vector<ToolCall> read_calls(const CallFormat& format, std::string_view text,
                                 std::span<const Tool> tools, bool constrained);

/// Whether a schema is for strings alone, and either lists them or allows any. Only such a string
/// does the grammar leave unquoted.
bool is_bare_string(const Json& schema);

}  // namespace reprise
