#include "prompt/copied_text.h"

#include <algorithm>
#include <string_view>

#include "base/text.h"

namespace reprise {
namespace {

// Agents' tools put one of these between a line's number and its text.
std::string_view without_number(std::string_view line) {
  const size_t digits = std::min(line.find_first_not_of(' '), line.size());
  const size_t end = std::min(line.find_first_not_of("0123456789", digits), line.size());
  for (const std::string_view separator : {"\t", "→", ": ", "| "}) {
    if (end > digits && line.substr(end).starts_with(separator))
      return line.substr(end + separator.size());
  }
  return line;
}

std::string without_line_numbers(std::string_view text) {
  std::string lines;
  while (!text.empty()) {
    const size_t size = std::min(text.find('\n'), text.size() - 1) + 1;
    lines += without_number(text.substr(0, size));
    text.remove_prefix(size);
  }
  return lines;
}

}  // namespace

std::vector<std::string> as_copied_into_calls(const Conversation& conversation,
                                              const CallFormat& format) {
  constexpr size_t kMostBytes = size_t{128} << 10U;
  const bool escapes = format.style != CallFormat::Style::kTagged && format.quote.empty();
  std::vector<std::string> texts;
  size_t left = kMostBytes;
  for (size_t i = conversation.messages.size(); i-- > 0 && left > 0;) {
    const Message& message = conversation.messages[i];
    if (message.role != Role::kTool && message.role != Role::kUser) continue;
    std::string_view shown = std::string_view(message.content).substr(0, left);
    left -= shown.size();
    shown = shown.substr(0, whole_characters(shown));
    std::string text = without_line_numbers(shown);
    if (escapes) text = dump_json(text);
    if (text.size() != shown.size() + (escapes ? 2 : 0)) texts.push_back(std::move(text));
  }
  return texts;
}

}  // namespace reprise
