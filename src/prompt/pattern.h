#pragma once

#include <string_view>

namespace reprise {

/// Moves `text` past one of a `CallFormat`'s strings, if it starts with that. Models are free with
/// whitespace outside words, and that after the pattern is left. `word` gets what its last slot
/// took.
bool take_pattern(std::string_view& text, std::string_view pattern,
                  std::string_view* word = nullptr);

/// Takes the name of a tool or an argument, and then the pattern `after` it. The name may be
/// quoted. It is empty, and nothing is taken, if they are not there.
std::string_view take_name(std::string_view& text, std::string_view after,
                           std::string_view* word = nullptr);

}  // namespace reprise
