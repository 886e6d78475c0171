#include "prompt/reply_grammar.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "prompt/custom_grammar.h"
#include "prompt/lark.h"
#include "prompt/schema.h"
#include "prompt/tagged_arguments.h"

namespace reprise {
namespace {

using Mode = ToolChoice::Mode;

// For a part of a schema that is compiled by itself, with the whole as its one definition.
void redirect_references(Json& schema) {
  if (const std::string path = string_in(member(schema, "$ref")); path.starts_with('#'))
    schema["$ref"] = "#/$defs/whole" + path.substr(1);
  if (!schema.is_structured()) return;
  for (Json& inner : schema) redirect_references(inner);
}

Json standalone(Json part, Json whole) {
  if (!part.is_object() || dump_json(part).find("\"$ref\"") == std::string::npos) return part;
  part["$defs"] = {{"whole", std::move(whole)}};
  redirect_references(part);
  return part;
}

// llguidance has no lookaround, and rounds every number to a double.
void check_keywords(Json& schema, bool strict) {
  if (!strict && contains_any(string_in(member(schema, "pattern")), {"(?=", "(?!", "(?<=", "(?<!"}))
    schema.erase("pattern");
  for (const char* key : {"const", "enum"}) {
    for (const Json& value : member(schema, key)) {
      if (is_long_number(value) ||
          (value.is_number_integer() && std::abs(value.get<double>()) >= 0x1p53))
        throw Error("'{}' has {}, which is too large or long to keep exact; make it a string", key,
                    excerpt(dump_json(value)));
    }
  }
  if (!schema.is_structured()) return;
  for (Json& inner : schema) check_keywords(inner, strict);
}

// In a tool that is not strict, a `$ref` that leads nowhere allows anything.
void drop_dangling_references(Json& schema, const Json& root) {
  if (const Json& path = member(schema, "$ref");
      path.is_string() && find_reference(root, path.get<std::string>()) == nullptr)
    schema.erase("$ref");
  if (!schema.is_structured()) return;
  for (Json& inner : schema) drop_dangling_references(inner, root);
}

// The schema that lists a tool's parameters, for the formats that write them one by one. If the
// tool is not strict, its first alternative will do.
const Json& parameter_list(const Json& whole, bool strict) {
  constexpr size_t kMostSteps = 8;
  const Json* schema = &whole;
  for (size_t step = 0; step < kMostSteps; ++step) {
    for (const char* key :
         {"anyOf", "oneOf", "allOf", "not", "if", "minProperties", "maxProperties",
          "dependentRequired", "dependentSchemas", "propertyNames"}) {
      if (strict && schema->contains(key))
        throw Error("in this model's calls, '{}' cannot apply to the parameters as a whole", key);
    }
    const Json& target = member(*schema, "$ref");
    if (target.is_string()) {
      const std::string path = target.get<std::string>();
      schema = find_reference(whole, path);
      if (schema == nullptr) throw Error("'$ref' leads nowhere: {}", excerpt(path));
      continue;
    }
    const Json* first = schema;
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      if (!member(*schema, key).empty()) first = &member(*schema, key).front();
    }
    if (first == schema || schema->contains("properties")) return *schema;
    schema = first;
  }
  throw Error("'$ref' leads in a circle");
}

std::vector<const Tool*> allowed_tools(const Request& request) {
  std::vector<const Tool*> tools;
  const ToolChoice& choice = request.tool_choice;
  if (request.conversation() == nullptr || choice.mode == Mode::kNone) return tools;
  const std::vector<Tool>& all = request.conversation()->tools;
  for (const std::string& name : choice.names) {
    tools.push_back(find_tool(all, name));
    if (tools.back() != nullptr) continue;
    throw RequestError(Fault::kInvalid, "tool_choice",
                       "'tool_choice' names {}, which is not among the tools", excerpt(name));
  }
  if (choice.names.empty()) {
    for (const Tool& tool : all) tools.push_back(&tool);
  }
  if (tools.empty() && choice.mode == Mode::kRequired)
    throw RequestError(Fault::kInvalid, "tool_choice", "'tool_choice' needs a tool to call");
  return tools;
}

// Its methods return expressions, and add the rules that those need.
class Grammar {
 public:
  Grammar(const ReplyFormat& format, const Markers& markers)
      : reasoning_(format.reasoning),
        text_(format.text),
        format_(format.calls),
        markers_(markers) {}

  std::string build(const Request& request, ReplyParser::Start start) {
    if (request.conversation() == nullptr) {
      const std::string text = output(*request.output);
      return fmt::format("start:{}\n{}", text, rules_);
    }
    const std::vector<const Tool*> tools = allowed_tools(request);
    const bool is_forced = request.tool_choice.mode == Mode::kRequired;
    const bool is_free = !is_forced && !request.output;
    const std::string text_open = literal(text_.open);
    const std::string text_close =
        text_.close.empty() ? "" : fmt::format(" ({})?", literal(text_.close));
    std::vector<std::string> answers;
    if (!tools.empty()) {
      const bool follows_text = is_free && text_open.empty() && !format_.open.empty();
      answers.push_back((follows_text ? until(format_.open) : literal(format_.open)) +
                        calls(tools, request.tool_choice.parallel));
    }
    if (is_free) {
      answers.push_back(text_open + (format_.open.empty() ? R"( /[^{\s](?s:.*)/?)" : " TEXT?") +
                        text_close);
    } else if (!is_forced) {
      answers.push_back(text_open + output(*request.output) + text_close);
    }
    const std::string thought = reasoning(*request.conversation(), start);
    return fmt::format("start:{} ({})\nTEXT: /(?s:.+)/\nGAP: /[ \\n]{{1,4}}/\n{}", thought,
                       fmt::join(answers, " |"), rules_);
  }

 private:
  std::string rule(const std::string& body, std::string_view options = "") {
    const auto [known, is_new] = names_.try_emplace(body, fmt::format(" r{}", names_.size()));
    if (is_new)
      rules_ +=
          fmt::format("{}{}:{}\n", known->second.substr(1), options, body.empty() ? " \"\"" : body);
    return known->second;
  }

  static std::string plain(std::string_view text) {
    return text.empty() ? "" : " " + lark_string(text);
  }

  std::string literal(std::string_view text) const {
    for (size_t at = 0; at < text.size(); ++at) {
      if (const std::optional<Marker> marker = markers_.match(text.substr(at))) {
        return fmt::format("{} <[{}]>{}", plain(text.substr(0, at)), marker->token,
                           literal(text.substr(at + marker->size)));
      }
    }
    return plain(text);
  }

  // One of the format's strings, in which only numbers and ids are still slots.
  std::string pattern(std::string_view text) const {
    const size_t at = text.find_first_of(slot::kAll);
    if (at == text.npos) return literal(text);
    return literal(text.substr(0, at)) +
           (text[at] == slot::kIndex ? " /[0-9]{1,3}/" : " /[a-z0-9]{9}/") +
           pattern(text.substr(at + 1));
  }

  // A `terminal`, and then the first `tag`. The lexer is greedy, so they are one lexeme up to the
  // tag's first marker, which no text can hold.
  std::string closed_by(const std::string& terminal, std::string_view tag) {
    size_t size = 0;
    while (size < tag.size() && !markers_.match(tag.substr(size))) ++size;
    const std::string body = terminal + plain(tag.substr(0, size));
    if (size == tag.size()) return rule(body, "[lazy]");
    const auto [name, is_new] = lexemes_.try_emplace(body, fmt::format("L{}", lexemes_.size()));
    if (is_new) rules_ += fmt::format("{}:{}\n", name->second, body);
    return " " + name->second + literal(tag.substr(size));
  }

  // Any text, and then the first `tag`.
  std::string until(std::string_view tag) {
    const std::string_view solid = trim(tag);
    return (markers_.match(solid) ? " TEXT?" + literal(solid) : closed_by(" /(?s:.*)/", solid)) +
           plain(tag.substr(trim_end(tag).size()));
  }

  std::string output(const OutputFormat& format) {
    using Kind = OutputFormat::Kind;
    if (format.kind == Kind::kSchema) return json(format.definition, format.strict, true);
    if (format.kind == Kind::kChoice) {
      std::vector<std::string> options;
      for (const Json& option : format.definition)
        options.push_back(lark_string(option.get<std::string>()));
      rules_ += fmt::format("CHOICE: {}\n", fmt::join(options, " | "));
      return " CHOICE";
    }
    const auto& text = format.definition.get_ref<const std::string&>();
    if (format.kind == Kind::kRegex) return " " + lark_regex(text);
    rules_ += lark_from_gbnf(text);
    return fmt::format(" {}", kGbnfRoot);
  }

  // Whitespace is bounded, or a small model could write nothing else.
  std::string json(Json schema, bool strict, bool may_indent = false) {
    if (!schema.is_object()) schema = Json::object();
    check_keywords(schema, strict);
    Json options = {{"lenient", !strict}, {"coerce_one_of", !strict}};
    if (may_indent) {
      options["whitespace_pattern"] = R"( ?|\n[ \t]{0,24})";
    } else {
      const bool is_tight = !format_.quote.empty();
      options.update({{"whitespace_flexible", false},
                      {"item_separator", is_tight ? ", ?" : ", "},
                      {"key_separator", is_tight ? ": ?" : ": "}});
    }
    schema["x-guidance"] = std::move(options);
    return rule(" %json " + dump_json(schema));
  }

  // A model that has no token for the tag is not led into reasoning that nobody asked for.
  std::string reasoning(const Conversation& conversation, ReplyParser::Start start) {
    if (reasoning_.open.empty() || start == ReplyParser::Start::kInText) return "";
    std::string rest =
        until(reasoning_.close) + (reasoning_.after.empty() ? " GAP?" : literal(reasoning_.after));
    if (start == ReplyParser::Start::kInReasoning) return rest;
    const bool is_asked = member(conversation.template_variables, "enable_thinking") == true ||
                          (!conversation.effort.empty() && conversation.effort != "none");
    if (!markers_.match(reasoning_.open) && !is_asked) return "";
    return fmt::format(" ({}{}{})?", reasoning_.after.empty() ? "GAP?" : "",
                       literal(reasoning_.open), rest);
  }

  std::string calls(const std::vector<const Tool*>& tools, bool parallel) {
    std::vector<std::string> choices;
    choices.reserve(tools.size());
    for (const Tool* tool : tools) {
      choices.push_back(
          pattern(fill(slot::kName + format_.note + format_.after_name, slot::kName, tool->name)) +
          arguments(*tool));
    }
    // Neighbouring strings go together, since one token may lie across them.
    const std::string call = rule(fmt::format("{}", fmt::join(choices, " |")));
    const std::string more =
        parallel && format_.is_parallel
            ? fmt::format(" ({}{})*",
                          pattern(format_.after_arguments + format_.join + format_.before_name),
                          call)
            : "";
    return pattern(format_.lead + format_.before_name) + call + more +
           pattern(format_.after_arguments + format_.trail + format_.close);
  }

  std::string arguments(const Tool& tool) {
    Json schema = tool.parameters.is_object() ? tool.parameters : Json::object();
    if (!tool.strict) drop_dangling_references(schema, tool.parameters);
    const bool is_composed =
        std::ranges::any_of(std::array{"$ref", "anyOf", "oneOf", "allOf"},
                            [&](const char* key) { return schema.contains(key); });
    schema["type"] = "object";
    if (!is_composed && !schema.contains("additionalProperties"))
      schema["additionalProperties"] = false;
    try {
      if (!tool.grammar.empty()) return custom_arguments(tool);
      return format_.after_key.empty() ? json(schema, tool.strict)
                                       : keyed_arguments(schema, tool.strict);
    } catch (const Error& error) {
      throw Error("in the tool {}, {}", excerpt(tool.name), error.what());
    }
  }

  // Built from the last backwards, as what may follow when none has been written and when one has.
  std::string keyed_arguments(const Json& whole, bool strict) {
    const Json& schema = parameter_list(whole, strict);
    std::vector<std::pair<std::string, const Json*>> properties;
    for (const auto& [key, property] : member(schema, "properties").items())
      properties.emplace_back(key, &property);
    for (const Json& key : member(schema, "required")) {
      if (key.is_string() && !member(schema, "properties").contains(key.get<std::string>()))
        properties.emplace_back(key, &member(schema, "additionalProperties"));
    }
    if (format_.sorts_keys) std::ranges::sort(properties);
    std::string first;
    std::string later;
    for (const auto& [key, property] : std::views::reverse(properties)) {
      const std::string one = argument(key, standalone(*property, whole), strict);
      const bool required = std::ranges::count(member(schema, "required"), Json(key)) > 0;
      first = rule(fmt::format("{}{}{}", one, later, required ? "" : " |" + rule(first)));
      later =
          rule(fmt::format(" ({}{}){}{}", plain(format_.between), one, required ? "" : "?", later));
    }
    return first;
  }

  std::string opening_of(const std::string& key, bool is_string) const {
    const std::string before = format_.before_key + key;
    std::set<std::string> openings = {literal(before + format_.after_key)};
    if (!format_.type_words.empty()) openings.clear();
    for (const auto& [type, word] : format_.type_words) {
      if ((type == "string") == is_string)
        openings.insert(literal(before + fill(format_.after_key, slot::kType, word)));
    }
    return fmt::format(" ({})", fmt::join(openings, " |"));
  }

  // What ends a string that is written with no escapes. Empty if the format has strings as JSON.
  std::string bare_string_end(const std::string& key) const {
    return format_.style == CallFormat::Style::kTagged ? fill(format_.after_value, slot::kKey, key)
                                                       : format_.quote;
  }

  std::string argument(const std::string& key, const Json& schema, bool strict) {
    const std::string opening = opening_of(key, is_bare_string(schema));
    const std::string end = bare_string_end(key);
    if (!is_bare_string(schema) || end.empty())
      return opening + json(schema, strict) + literal(fill(format_.after_value, slot::kKey, key));
    std::vector<std::string> options;
    for (const Json& option : member(schema, "enum"))
      options.push_back(literal(option.get<std::string>().append(end)));
    return opening + literal(format_.quote) +
           (options.empty() ? until(end) : fmt::format(" ({})", fmt::join(options, " |")));
  }

  std::string custom_arguments(const Tool& tool) {
    const bool is_keyed = !format_.after_key.empty();
    std::string end = is_keyed ? bare_string_end(kCustomInput) : "";
    const bool is_in_json = end.empty();
    const std::string opening =
        is_keyed ? opening_of(kCustomInput, true) + literal(is_in_json ? "\"" : format_.quote)
                 : plain(fmt::format(R"({{"{}": ")", kCustomInput));
    if (is_in_json)
      end = is_keyed ? '"' + fill(format_.after_value, slot::kKey, kCustomInput) : "\"}";
    const auto [rules, terminal] =
        custom_grammar(tool, is_in_json, fmt::format("CUSTOM{}", rules_.size()));
    if (terminal.empty()) return opening + rule(" %lark {\n" + rules + "}") + literal(end);
    rules_ += rules;
    return opening + closed_by(" " + terminal, end);
  }

  const ReasoningFormat& reasoning_;
  const TextFormat& text_;
  const CallFormat& format_;
  const Markers& markers_;
  std::map<std::string, std::string> names_;    // Of the rules, by their bodies.
  std::map<std::string, std::string> lexemes_;  // The same for terminals.
  std::string rules_;
};

}  // namespace

bool needs_grammar(const Request& request) {
  const std::vector<const Tool*> tools = allowed_tools(request);
  const ToolChoice& choice = request.tool_choice;
  return request.output || choice.mode == Mode::kRequired ||
         (!tools.empty() && !choice.names.empty()) ||
         std::ranges::any_of(
             tools, [](const Tool* tool) { return tool->strict || !tool->grammar.empty(); });
}

std::string reply_grammar(const Request& request, const ReplyFormat& format, const Markers& markers,
                          ReplyParser::Start start) {
  return Grammar(format, markers).build(request, start);
}

}  // namespace reprise
