#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/tokens.h"

namespace reprise {

/// A token that gives a prompt its structure: a control token, or a tag such as `<tool_call>`.
struct Marker {
  Token token = 0;
  size_t size = 0;  ///< Of its spelling.
  bool is_control = false;
};

/// Finds markers in text, and hides those that are only quoted there.
///
/// Text from a client is escaped before it goes into the chat template and unescaped after the
/// result has been cut at its markers, so only the template's own markers become tokens.
class Markers {
 public:
  void add(std::string_view spelling, Token token, bool is_control);

  /// The longest marker that `text` starts with.
  std::optional<Marker> match(std::string_view text) const;

  /// Breaks each marker's spelling. With `keep_tags`, only control tokens are broken.
  std::string escape(std::string_view text, bool keep_tags = false) const;
  static std::string unescape(std::string_view text);

 private:
  static size_t edge(size_t node, char byte) { return (node << 8U) | static_cast<uint8_t>(byte); }

  std::bitset<256> first_bytes_;
  std::unordered_map<size_t, size_t> edges_;
  std::vector<std::optional<Marker>> nodes_{1};
};

}  // namespace reprise
