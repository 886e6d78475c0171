#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "chat/miss.h"

namespace reprise::insight {

struct TextChange {
  /// A timestamp, an identifier, whitespace, reordered, or else changed.
  Reason reason = Reason::kTextChanged;
  /// The first character that differs starts at this byte.
  size_t at = 0;
  /// What is no longer there, if it is the only change.
  std::string_view removed;
  /// The time or id is not in this place of the new text.
  bool drops_value = false;
};

/// Names the first difference between two versions of a text.
TextChange describe_change(std::string_view was, std::string_view now);

/// A short excerpt around a byte, without anything that looks like an API key.
std::string excerpt_at(std::string_view text, size_t at);

}  // namespace reprise::insight
