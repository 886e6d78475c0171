#include "model/windowed_encoder.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "base/text.h"

namespace reprise {
namespace {

// Two windows share this many tokens or a few more, and must agree on the first half of them.
constexpr size_t kOverlapTokens = 64;
constexpr size_t kOverlapsTried = 16;

struct TextWindow {
  size_t begin = 0;
  size_t end = 0;
  Tokens tokens;
};

TextWindow encode_window(const WindowedEncoder& encoder, std::string_view text, size_t begin,
                         size_t size) {
  std::string_view part = text.substr(begin, size);
  if (begin + part.size() < text.size()) part = part.substr(0, whole_characters(part));
  TextWindow window{begin, begin + part.size()};
  if (begin == 0 || !encoder.adds_space) {
    window.tokens = encoder.encode(part);
    return window;
  }
  // The added space goes before a line end of ours, and the tokens of both are dropped.
  const Tokens lead = encoder.encode("\n");
  const Tokens tokens = encoder.encode("\n" + std::string(part));
  if (common_prefix(lead, tokens) == lead.size())
    window.tokens.assign(tokens.begin() + std::ssize(lead), tokens.end());
  return window;
}

// Pre-tokenizers keep a blank line with the line end before it. That is the one choice of theirs
// that looks further ahead than an overlap.
bool is_within_blank_line(std::string_view text, size_t begin, size_t end) {
  constexpr std::string_view kBlanks = " \t";
  const auto is_line_end = [&](size_t at) {
    return at < text.size() && (text[at] == '\n' || text[at] == '\r');
  };
  const size_t next = text.find_first_not_of(kBlanks, begin);
  return next >= end && is_line_end(next) && is_line_end(text.find_last_not_of(kBlanks, begin));
}

// The end of `window` that, encoded by itself, has the tokens that it has there.
std::optional<TextWindow> find_overlap(const WindowedEncoder& encoder, std::string_view text,
                                       const TextWindow& window) {
  const size_t most = std::min(kOverlapTokens + kOverlapsTried, window.tokens.size() / 2);
  size_t begin = window.end;
  for (size_t count = 1; count <= most; ++count) {
    const TokenSpan last = TokenSpan(window.tokens).last(count);
    // A vocabulary may lack some bytes, which then are in no token.
    const std::string& piece = encoder.pieces[static_cast<size_t>(last.front())];
    begin = text.substr(0, begin).rfind(piece);
    if (begin == std::string_view::npos || begin <= window.begin) break;
    const bool starts_character = (static_cast<uint8_t>(text[begin]) & 0xC0U) != 0x80U;
    if (count < kOverlapTokens || !starts_character) continue;
    if (is_within_blank_line(text, begin, window.end)) break;
    TextWindow overlap = encode_window(encoder, text, begin, window.end - begin);
    if (std::ranges::equal(overlap.tokens, last)) return overlap;
  }
  return std::nullopt;
}

}  // namespace

void WindowedEncoder::append(std::string_view text, Tokens& tokens) const {
  TextWindow window = encode_window(*this, text, 0, window_bytes);
  while (window.end < text.size()) {
    if (const std::optional<TextWindow> overlap = find_overlap(*this, text, window)) {
      const size_t size = std::max(window_bytes, 2 * (overlap->end - overlap->begin));
      TextWindow next = encode_window(*this, text, overlap->begin, size);
      if (common_prefix(next.tokens, overlap->tokens) >= overlap->tokens.size() / 2) {
        tokens.insert(tokens.end(), window.tokens.begin(),
                      window.tokens.end() - std::ssize(overlap->tokens));
        window = std::move(next);
        continue;
      }
    }
    // Text with no place to join takes a larger window, and only one thread at a time has one.
    static std::mutex large_window;
    const std::scoped_lock lock(large_window);
    window = encode_window(*this, text, window.begin, 2 * (window.end - window.begin));
  }
  tokens.insert(tokens.end(), window.tokens.begin(), window.tokens.end());
}

}  // namespace reprise
