#include "prompt/call_reader.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/text.h"
#include "prompt/literal.h"
#include "prompt/pattern.h"
#include "prompt/tagged_arguments.h"

namespace reprise {
namespace {

// A noncharacter, which marks where an unfinished text broke off.
constexpr std::string_view kBreak = "\uFDEF";

bool has_break(const ToolCall& call) {
  return contains_any(dump_json(call.arguments), {kBreak});
}

class CallReader {
 public:
  CallReader(const CallFormat& format, std::string_view text, std::span<const Tool> tools,
             bool constrained)
      : format_(format), rest_(text), tools_(tools), constrained_(constrained) {}

  /// What follows a call with `kBreak` is not read, if the text `is_unfinished`.
  std::vector<ToolCall> read(bool is_unfinished) {
    is_unfinished_ = is_unfinished;
    std::vector<ToolCall> calls;
    if (take(format_.lead)) trail_ = format_.trail;
    // Some models put a list between the tags.
    const bool is_array = format_.style == CallFormat::Style::kObject && take("[");
    do {
      std::optional<ToolCall> call =
          format_.style == CallFormat::Style::kObject ? object_call() : named_call();
      if (!call || call->name.empty() || !call->arguments.is_object()) return {};
      calls.push_back(std::move(*call));
      if (is_unfinished && has_break(calls.back())) break;
      if (is_array) take("]");
      if (!ends(rest_)) take(format_.join);
      if (!take(",")) take(";");
    } while (!ends(rest_));
    return calls;
  }

 private:
  bool take(std::string_view pattern) { return take_pattern(rest_, pattern); }

  bool ends(std::string_view rest) const {
    return take_pattern(rest, trail_) && trim_start(rest).empty();
  }

  std::optional<ToolCall> object_call() {
    std::optional<Json> object = take_json(rest_);
    // Small models copy the wrapper that their tools are shown in.
    if (object && member(*object, "function").is_object()) object = Json(object->at("function"));
    if (!object || !member(*object, format_.name_key).is_string()) return std::nullopt;
    ToolCall call{.name = member(*object, format_.name_key).get<std::string>()};
    for (const std::string& key :
         {std::string("parameters"), std::string("arguments"), format_.arguments_key}) {
      if (object->contains(key)) call.arguments = member(*object, key);
    }
    if (call.arguments.is_string()) {
      std::string_view text = call.arguments.get_ref<const std::string&>();
      std::optional<Json> parsed = take_json(text);
      if (parsed && trim(text).empty()) call.arguments = std::move(*parsed);
    }
    if (object->size() == 1) call.arguments = Json::object();
    const Tool* tool = find_tool(tools_, call.name);
    // With no tag before it, JSON that names no tool is an answer. So is a tool's own definition.
    if (tool == nullptr
            ? format_.open.empty()
            : member(call.arguments, "type") == "object" && call.arguments.contains("properties") &&
                  !member(tool->parameters, "properties").contains("properties"))
      return std::nullopt;
    return call;
  }

  std::optional<ToolCall> named_call() {
    if (!take(format_.before_name)) return std::nullopt;
    ToolCall call;
    std::optional<Json> arguments;
    std::string_view after = format_.after_arguments;
    if (format_.style == CallFormat::Style::kLiteral) {
      // The brackets are the literal's.
      call.name = trim(rest_.substr(0, rest_.find_first_of("{(")));
      rest_ = trim_start(rest_).substr(call.name.size());
      arguments = take_literal(rest_, format_.quote);
      after = trim(after).substr(std::min<size_t>(trim(after).size(), 1));
    } else if (format_.style == CallFormat::Style::kTagged) {
      call.name = take_name(rest_, format_.after_name);
      const Tool* tool = find_tool(tools_, call.name);
      const Json none;
      arguments = take_tagged_arguments(
          rest_, format_, tool != nullptr ? tool->parameters : none, constrained_,
          [&](std::string_view rest) {
            return take_pattern(rest, after) &&
                   (ends(rest) || (format_.is_parallel &&
                                   take_pattern(rest, format_.join + format_.before_name)));
          });
    } else {
      call.name = take_name_before_json();
      arguments = take_json(rest_);
    }
    if (!arguments || contains_any(call.name, {" ", "\n"})) return std::nullopt;
    call.arguments = std::move(*arguments);
    if (!take(after) && !(is_unfinished_ && has_break(call))) return std::nullopt;
    return call;
  }

  std::string_view take_name_before_json() {
    std::string_view rest = rest_;
    const std::string_view usual = take_name(rest, format_.note + format_.after_name);
    if (!usual.empty() && !contains_any(usual, {" ", "["})) {
      rest_ = rest;
      return usual;
    }
    rest_ = trim_start(rest_);
    const std::string_view name = rest_.substr(0, rest_.find_first_of(" \t\r\n<>[]{}()\""));
    const size_t at = rest_.find(format_.after_name);
    if (at == std::string_view::npos) return {};
    rest_.remove_prefix(at + format_.after_name.size());
    return name;
  }

  const CallFormat& format_;
  std::string_view rest_;
  std::string_view trail_;  // Of a list that has been opened.
  std::span<const Tool> tools_;
  bool constrained_;
  bool is_unfinished_ = false;
};

// What closes the string that `text` ends in, and all brackets around it. Empty outside a string.
std::string closing_of_literal(const CallFormat& format, std::string_view text) {
  std::string brackets;
  std::string_view quote;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (!format.quote.empty() && text.starts_with(format.quote) &&
        (quote.empty() || quote == format.quote)) {
      quote = quote.empty() ? std::string_view(format.quote) : "";
      text.remove_prefix(format.quote.size() - 1);
    } else if (quote.size() == 1) {
      if (text[0] == quote[0]) quote = "";
      if (text[0] == '\\' && text.size() > 1) text.remove_prefix(1);
    } else if (!quote.empty()) {
      continue;
    } else if (text[0] == '"' || text[0] == '\'') {
      quote = text.substr(0, 1);
    } else if (const size_t kind = std::string_view("{[(").find(text[0]); kind != text.npos) {
      brackets += "}])"[kind];
    } else if (!brackets.empty() && text[0] == brackets.back()) {
      brackets.pop_back();
    }
  }
  return quote.empty() ? "" : std::string(quote).append(brackets.rbegin(), brackets.rend());
}

size_t count_of(std::string_view text, std::string_view tag) {
  size_t count = 0;
  for (size_t at = text.find(tag); at != text.npos; at = text.find(tag, at + tag.size())) ++count;
  return count;
}

// The same for a tagged value. It is empty too where a slip may yet be mended.
std::string closing_of_tags(const CallFormat& format, std::string_view text) {
  const std::string_view opener = trim(format.before_key);
  const std::string_view closer = trim(format.after_value);
  if (opener.empty() || closer.empty() || count_of(text, opener) != count_of(text, closer) + 1)
    return "";
  std::string_view value = text.substr(text.rfind(opener) + opener.size());
  if (take_name(value, format.after_key).empty() || value.empty() || contains_any(value, {closer}))
    return "";
  return format.after_value + format.after_arguments + format.trail;
}

// Without what may be the start of a tag, of an escape or of a character.
std::string_view settled(const CallFormat& format, std::string_view text) {
  const bool has_escapes = format.style != CallFormat::Style::kTagged && format.quote.empty();
  const size_t reach = has_escapes ? 12
                                   : format.after_value.size() + format.before_key.size() +
                                         format.after_arguments.size() + format.quote.size();
  const std::string_view starts = has_escapes ? "\\" : "\n<]";
  size_t end =
      std::min(text.find_first_of(starts, text.size() - std::min(reach, text.size())), text.size());
  while (end < text.size() && end > 0 && starts.find(text[end - 1]) != text.npos) --end;
  return text.substr(0, whole_characters(text.substr(0, end)));
}

}  // namespace

std::vector<ToolCall> read_calls(const CallFormat& format, std::string_view text,
                                 std::span<const Tool> tools, bool constrained) {
  return CallReader(format, text, tools, constrained).read(false);
}

std::vector<ToolCall> read_unfinished_calls(const CallFormat& format, std::string_view text,
                                            std::span<const Tool> tools, bool constrained) {
  text = settled(format, text);
  const bool is_tagged = format.style == CallFormat::Style::kTagged;
  const std::string closing =
      is_tagged ? closing_of_tags(format, text) : closing_of_literal(format, text);
  if (closing.empty() || contains_any(text, {kBreak})) return {};
  const std::string closed = std::string(text).append(kBreak).append(closing);
  std::vector<ToolCall> calls = CallReader(format, closed, tools, constrained).read(true);
  const Tool* tool = calls.empty() ? nullptr : find_tool(tools, calls.back().name);
  if (tool == nullptr || !has_break(calls.back())) return {};
  Json& arguments = calls.back().arguments;
  std::string start = dump_json(arguments);
  start.resize(start.find(kBreak));
  // Between tags, a value that may be no string has no certain start.
  if (const auto last = std::prev(arguments.end());
      is_tagged &&
      (!is_bare_string(member(tool->parameters, "properties", last.key())) || format.has_cdata))
    start.resize(dump_json(arguments).size() - dump_json(*last).size() - 1);
  arguments = std::move(start);
  return calls;
}

const Tool* called_tool(const CallFormat& format, std::string_view text,
                        std::span<const Tool> tools) {
  take_pattern(text, format.lead);
  if (!take_pattern(text, format.before_name)) return nullptr;
  const std::string after = format.note + format.after_name;
  return find_tool(tools,
                   std::string(take_name(text, trim(after).empty() ? format.before_key : after)));
}

}  // namespace reprise
