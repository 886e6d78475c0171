#include "prompt/call_reader.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/text.h"
#include "prompt/literal.h"

namespace reprise {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

const char* schema_type(const Json& value) {
  return is_number(value) ? "number" : value.type_name();
}

// The JSON types that a schema names. None means that any will do.
void gather_types(const Json& schema, const Json& root, size_t depth,
                  std::set<std::string>& types) {
  constexpr size_t kDeepest = 3;
  if (depth > kDeepest) return;
  for (const Json& type : member(schema, "type")) {
    if (type.is_string()) types.insert(type == "integer" ? "number" : type.get<std::string>());
  }
  for (const Json& value : member(schema, "enum")) types.insert(schema_type(value));
  if (schema.contains("const")) types.insert(schema_type(member(schema, "const")));
  for (const char* key : {"anyOf", "oneOf", "allOf"}) {
    for (const Json& option : member(schema, key)) gather_types(option, root, depth + 1, types);
  }
  if (const Json& target = member(schema, "$ref"); target.is_string()) {
    const std::string& path = target.get_ref<const std::string&>();
    for (const char* key : {"$defs", "definitions"})
      gather_types(member(root, key, path.substr(path.rfind('/') + 1)), root, depth + 1, types);
  }
}

class CallReader {
 public:
  CallReader(const CallFormat& format, std::string_view text, std::span<const Tool> tools,
             bool constrained)
      : format_(format), rest_(text), tools_(tools), constrained_(constrained) {}

  std::vector<ToolCall> read() {
    std::vector<ToolCall> calls;
    const bool is_list = take(format_.lead);
    // Some models put a list between the tags.
    const bool is_array = format_.style == CallFormat::Style::kObject && take("[");
    do {
      std::optional<ToolCall> call =
          format_.style == CallFormat::Style::kObject ? object_call() : named_call();
      if (!call || call->name.empty() || !call->arguments.is_object()) return {};
      calls.push_back(std::move(*call));
      if (!take(",")) take(";");
      if (is_array) take("]");
    } while (!ends(is_list ? format_.trail : ""));
    return calls;
  }

 private:
  // Models are free with the whitespace around tags. That after the last one is left.
  static bool take_from(std::string_view& text, std::string_view expected) {
    std::string_view rest = text;
    expected = trim(expected);
    while (!expected.empty()) {
      const std::string_view tag = trim_end(
          expected.substr(0, expected.starts_with('<') ? expected.find('<', 1) : kNowhere));
      rest = trim_start(rest);
      if (!rest.starts_with(tag)) return false;
      rest.remove_prefix(tag.size());
      expected = trim_start(expected.substr(tag.size()));
    }
    text = rest;
    return true;
  }

  bool take(std::string_view expected) { return take_from(rest_, expected); }

  bool ends(std::string_view last) const {
    std::string_view rest = rest_;
    return take_from(rest, last) && trim_start(rest).empty();
  }

  std::string take_name(std::string_view enders) {
    const std::string_view name = rest_.substr(0, rest_.find_first_of(enders));
    rest_.remove_prefix(name.size());
    return std::string(trim(name));
  }

  std::optional<ToolCall> object_call() {
    const std::optional<Json> object = take_json(rest_);
    if (!object || !member(*object, "name").is_string()) return std::nullopt;
    ToolCall call{
        .name = member(*object, "name").get<std::string>(),
        .arguments = member(*object, object->contains("arguments") ? "arguments" : "parameters")};
    if (call.arguments.is_string()) {
      std::string_view text = call.arguments.get_ref<const std::string&>();
      std::optional<Json> parsed = take_json(text);
      if (parsed && trim(text).empty()) call.arguments = std::move(*parsed);
    }
    if (object->size() == 1) call.arguments = Json::object();
    // With no tag before it, JSON that names no tool is an answer.
    if (format_.open.empty() && find_tool(tools_, call.name) == nullptr) return std::nullopt;
    return call;
  }

  std::optional<ToolCall> named_call() {
    if (!take(format_.before_name)) return std::nullopt;
    rest_ = trim_start(rest_);
    ToolCall call{.name = take_name(" \t\r\n<>[]{}()\"")};
    std::optional<Json> arguments;
    if (format_.style == CallFormat::Style::kLiteral) {
      arguments = take_literal(rest_, format_.quote);
    } else if (format_.style == CallFormat::Style::kTagged) {
      if (take(format_.after_name)) arguments = tagged_arguments(find_tool(tools_, call.name));
    } else if (const size_t at = rest_.find(format_.after_name); at != kNowhere) {
      rest_.remove_prefix(at + format_.after_name.size());
      arguments = take_json(rest_);
    }
    if (!arguments) return std::nullopt;
    call.arguments = std::move(*arguments);
    return call;
  }

  std::optional<Json> tagged_arguments(const Tool* tool) {
    Json arguments = Json::object();
    while (take(format_.before_key)) {
      const std::string key = take_name("<>");
      if (!take(format_.after_key)) return std::nullopt;
      const std::optional<std::string_view> text = take_tagged_value();
      if (!text) return std::nullopt;
      arguments[key] = typed(*text, tool, key);
    }
    return take(format_.after_arguments) ? std::optional(std::move(arguments)) : std::nullopt;
  }

  // A value may quote its own closing tag, so it ends at one after which the call goes on.
  std::optional<std::string_view> take_tagged_value() {
    const std::string_view tag = trim(format_.after_value);
    const std::string_view text = rest_;
    for (size_t end = text.find(tag); end != kNowhere; end = text.find(tag, end + 1)) {
      rest_ = text.substr(end + tag.size());
      if (!trim_start(rest_).starts_with(format_.before_key) && !ends(format_.after_arguments))
        continue;
      std::string_view value = text.substr(0, end);
      if (format_.after_key.ends_with('\n') && value.starts_with('\n')) value.remove_prefix(1);
      if (format_.after_value.starts_with('\n') && value.ends_with('\n')) value.remove_suffix(1);
      return value;
    }
    return std::nullopt;
  }

  // Only the schema tells whether `12` is a number or a string.
  Json typed(std::string_view text, const Tool* tool, const std::string& key) const {
    const Json none;
    const Json& root = tool != nullptr ? tool->parameters : none;
    const Json& schema = member(root, "properties", key);
    std::string_view rest = text;
    std::optional<Json> value = is_bare_string(schema) ? std::nullopt : take_literal(rest);
    if (!value || !trim(rest).empty()) return text;
    if (constrained_) return *value;
    std::set<std::string> types;
    gather_types(schema, root, 0, types);
    const bool is_string = types.contains("string") && !types.contains(schema_type(*value));
    return is_string || value->is_string() ? Json(text) : *value;
  }

  const CallFormat& format_;
  std::string_view rest_;
  std::span<const Tool> tools_;
  bool constrained_;
};

}  // namespace

std::vector<ToolCall> read_calls(const CallFormat& format, std::string_view text,
                                 std::span<const Tool> tools, bool constrained) {
  return CallReader(format, text, tools, constrained).read();
}

bool is_bare_string(const Json& schema) {
  return member(schema, "type") == "string" &&
         std::ranges::all_of(member(schema, "enum"), &Json::is_string) &&
         std::ranges::none_of(std::array{"pattern", "format", "minLength", "maxLength", "const",
                                         "anyOf", "oneOf", "allOf", "not", "$ref"},
                              [&](const char* key) { return schema.contains(key); });
}

}  // namespace reprise
