// What cannot be learned from a template, and is recognised by a sign in it instead. The `evidence`
// is a template's source and something that it has rendered.
#pragma once

#include <optional>
#include <string_view>

#include "prompt/reply_format.h"

namespace reprise {

/// With the calls that we teach a model whose template has none.
ReplyFormat known_frame(std::string_view evidence);

/// For templates that do not render calls, or not as their models write them.
std::optional<CallFormat> known_calls(std::string_view evidence);

}  // namespace reprise
