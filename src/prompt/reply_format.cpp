#include "prompt/reply_format.h"

#include <fmt/format.h>

#include <algorithm>

namespace reprise {
namespace {

// As templates write JSON: with a space after each comma and colon.
std::string spaced_json(const Json& value) {
  std::string text;
  bool in_string = false;
  bool is_escaped = false;
  for (const char byte : dump_json(value)) {
    text += byte;
    if (!in_string && (byte == ',' || byte == ':')) text += ' ';
    if (byte == '"' && !is_escaped) in_string = !in_string;
    is_escaped = byte == '\\' && !is_escaped;
  }
  return text;
}

std::string write_arguments(const CallFormat& format, const Json& arguments) {
  if (format.after_key.empty() || !arguments.is_object()) return spaced_json(arguments);
  std::string text;
  for (const auto& [key, value] : arguments.items()) {
    if (!text.empty()) text += format.between;
    const auto word = format.type_words.find(value.type_name());
    text.append(format.before_key).append(key);
    text +=
        fill(format.after_key, slot::kType, word != format.type_words.end() ? word->second : "");
    if (value.is_string() &&
        (format.style == CallFormat::Style::kTagged || !format.quote.empty())) {
      text.append(format.quote).append(value.get_ref<const std::string&>()).append(format.quote);
    } else {
      text += spaced_json(value);
    }
    text += fill(format.after_value, slot::kKey, key);
  }
  return text;
}

}  // namespace

std::string fill(std::string_view text, char slot, std::string_view value) {
  std::string filled;
  for (const char& byte : text) filled += byte == slot ? value : std::string_view(&byte, 1);
  return filled;
}

std::vector<std::string_view> ReplyFormat::frame() const {
  std::vector<std::string_view> tags = {reasoning.open, reasoning.close, reasoning.after, text.open,
                                        text.close};
  tags.insert(tags.end(), text.ignored.begin(), text.ignored.end());
  return tags;
}

bool ReplyFormat::uses(std::string_view spelling) const {
  const auto has = [&](std::string_view tags) { return tags.find(spelling) != tags.npos; };
  // A token may lie across two of the strings.
  return std::ranges::any_of(frame(), has) || has(calls.quote) ||
         has(calls.open + calls.lead + calls.before_name) ||
         has(calls.note + calls.after_name + calls.before_key + calls.after_key) ||
         has(calls.after_value + calls.after_arguments + calls.join + calls.before_name) ||
         has(calls.after_arguments + calls.trail + calls.close);
}

std::string write_calls(const CallFormat& format, std::span<const ToolCall> calls) {
  std::string text = format.open;
  for (size_t index = 0; const ToolCall& call : calls) {
    const auto filled = [&](const std::string& part) {
      return fill(fill(fill(part, slot::kIndex, std::to_string(format.first_index + index)),
                       slot::kId, fmt::format("call{:05}", index + 1)),
                  slot::kName, call.name);
    };
    text += filled((index == 0 ? format.lead : format.join) + format.before_name + slot::kName +
                   format.note + format.after_name);
    text += write_arguments(format, call.arguments) + filled(format.after_arguments);
    ++index;
  }
  return text + format.trail + format.close;
}

}  // namespace reprise
