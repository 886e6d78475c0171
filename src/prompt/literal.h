#pragma once

#include <optional>
#include <string_view>

#include "base/json.h"

namespace reprise {

/// Reads the value at the start of `text`, and moves past it. Beyond JSON, this knows Python's
/// strings and constants, bare keys, strings between two `quote`s, and `(key=value)` as an object.
std::optional<Json> take_literal(std::string_view& text, std::string_view quote = {});

/// The same for JSON alone.
std::optional<Json> take_json(std::string_view& text);

}  // namespace reprise
