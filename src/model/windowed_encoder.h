// libllama takes up to a hundred bytes of memory for each byte that it tokenises. So a long text
// goes through it in overlapping windows, which are joined only where both give the same tokens.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/tokens.h"

namespace reprise {

struct WindowedEncoder {
  /// Appends the tokens that `encode` would give for the whole of `text`.
  void append(std::string_view text, Tokens& tokens) const;

  std::function<Tokens(std::string_view text)> encode;
  /// Each token's bytes.
  std::span<const std::string> pieces;
  /// `encode` puts a space before its text.
  bool adds_space = false;
  size_t window_bytes = size_t{32} << 10U;
};

}  // namespace reprise
