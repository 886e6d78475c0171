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

/// The same of a text that breaks off. The last call has as its arguments a string: the start of
/// their JSON, as far as that is certain. None unless the text ends within a string that is one of
/// a call's arguments.
std::vector<ToolCall> read_unfinished_calls(const CallFormat& format, std::string_view text,
                                            std::span<const Tool> tools, bool constrained);

/// The tool whose call the text starts, if it has come past the name.
const Tool* called_tool(const CallFormat& format, std::string_view text,
                        std::span<const Tool> tools);

}  // namespace reprise
