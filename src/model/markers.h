#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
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
  Markers();

  void add(std::string_view spelling, Token token, bool is_control);

  /// The first place from `at` on where a marker could start, or the text's size.
  size_t skip(std::string_view text, size_t at) const;
  /// The longest marker that `text` starts with.
  std::optional<Marker> match(std::string_view text) const;

  /// Breaks each marker's spelling. With `keep_tags`, only control tokens are broken.
  std::string escape(std::string_view text, bool keep_tags = false) const;
  static std::string unescape(std::string_view text);

  /// Put into escaped text, a pointer shows where a template puts that place. `number` is below 16.
  static std::string pointer(size_t number);
  /// Removes the pointers from a text. Returns the first place of each, by number, in what is left.
  static std::map<size_t, size_t> take_pointers(std::string& text);

  /// Put into escaped text, this stands for the image of that `number`, which is below 10,000.
  static std::string image(size_t number);
  struct ImagePlace {
    size_t begin = std::string_view::npos;
    size_t end = 0;
    size_t number = 0;

    explicit operator bool() const { return begin != std::string_view::npos; }
  };
  /// The first of those in `text` that begins at `from` or later.
  static ImagePlace find_image(std::string_view text, size_t from = 0);

 private:
  static size_t edge(size_t node, char byte) { return (node << 8U) | static_cast<uint8_t>(byte); }

  std::array<bool, 256> first_bytes_{};
  std::unordered_map<size_t, size_t> edges_;
  std::vector<std::optional<Marker>> nodes_{1};
};

}  // namespace reprise
