#pragma once

#include <optional>

#include "insight/outline.h"

namespace reprise::insight {

/// The first difference between two requests, with no count of tokens. `later` is the outline of
/// `conversation`. None if either starts with the other.
///
/// Its advice says only what is particular to this case, such as the name of a tool.
std::optional<Miss> first_difference(Outline earlier, Outline later,
                                     const Conversation& conversation);

/// The first difference between two objects of settings, which are strings.
std::optional<Miss> first_difference(const Json& earlier, const Json& later);

}  // namespace reprise::insight
