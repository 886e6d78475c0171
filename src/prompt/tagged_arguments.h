// Reads arguments that each stand between tags, and mends the slips that models make there.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "prompt/reply_format.h"

namespace reprise {

/// Moves `text` up to where `ends_call` holds for it. `parameters` is the tool's schema, and
/// `constrained` says that our grammar shaped the text. Nothing if the arguments are broken.
std::optional<Json> take_tagged_arguments(std::string_view& text, const CallFormat& format,
                                          const Json& parameters, bool constrained,
                                          const std::function<bool(std::string_view)>& ends_call);

/// Whether a schema is for strings alone, and either lists them or allows any. Only such a string
/// does the grammar leave unquoted.
bool is_bare_string(const Json& schema);

}  // namespace reprise
