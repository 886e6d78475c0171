#include "protocol/openai_parts.h"

#include <algorithm>
#include <map>
#include <utility>

#include "protocol/api.h"
#include "protocol/builtin_tools.h"

namespace reprise::openai {
namespace {

std::string type_of(const Field& field) {
  return field["type"] ? field["type"].text() : "function";
}

Field fields_of(const Field& field) {
  const Field nested = field[type_of(field)];
  return nested ? nested : field;
}

std::string full_name(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + "." + name;
}

int64_t usual_lifetime(const Field& body) {
  return read_marker_lifetime(body["prompt_cache_options"]["ttl"],
                              read_marker_lifetime(body["prompt_cache_retention"], kHalfAnHour));
}

std::optional<Tool> read_own_tool(const Field& field) {
  const std::string type = type_of(field);
  if (type == kSearchTool && field["execution"].text_or_empty() == "client") {
    return Tool{.name = kSearchTool,
                .description = field["description"].text_or_empty(),
                .parameters = field["parameters"] ? field["parameters"].object() : Json(),
                .path = field.path(),
                .searches = true};
  }
  if (type != "function" && type != "custom") return std::nullopt;
  Tool tool = read_tool(fields_of(field), "parameters");
  if (field["defer_loading"].flag()) tool.loading = Tool::Loading::kDeferred;
  if (type == "function") return tool;
  Json input = {{"type", "string"}};
  if (const Field format = fields_of(field)["format"]; format && type_of(format) == "grammar") {
    constexpr size_t kMaxGrammarBytes = size_t{256} << 10U;
    tool.grammar = fields_of(format)["definition"].text(kMaxGrammarBytes);
    tool.is_regex = fields_of(format)["syntax"].json() == "regex";
    input["description"] = "Text that follows this grammar:\n" + tool.grammar;
  }
  tool.custom = true;
  tool.parameters = {{"type", "object"},
                     {"properties", {{kCustomInput, std::move(input)}}},
                     {"required", Json::array({kCustomInput})}};
  return tool;
}

// Templates have no place for a namespace's description, so its first tool has it.
std::vector<Tool> read_namespace(const Field& field) {
  std::vector<Tool> tools;
  for (const Field& inner : field["tools"].items(kMaxTools)) {
    if (std::optional<Tool> tool = read_own_tool(inner)) tools.push_back(std::move(*tool));
  }
  const std::string about = field["description"].text_or_empty();
  if (!tools.empty() && !about.empty()) {
    std::optional<std::string>& first =
        std::ranges::min_element(tools, {}, &Tool::name)->description;
    first = about + (first ? "\n\n" + *first : "");
  }
  for (Tool& tool : tools) {
    tool.space = field["name"].text();
    tool.name = full_name(tool.space, tool.name);
    if (field["defer_loading"].flag()) tool.loading = Tool::Loading::kDeferred;
  }
  return tools;
}

std::vector<Tool> tools_in(const Field& field, const ConversationBuilder& builder) {
  field.object();
  if (type_of(field) == "namespace") return read_namespace(field);
  for (const char* key : {"description", "parameters", "strict"}) {
    if (builder.is_local() && field[key] && field[key].json() != false && !fields_of(field)[key])
      field[key].refuse(fmt::format("belongs within '{}'", type_of(field)));
  }
  std::vector<Tool> tools;
  // In a container, it is the provider that runs a shell.
  if (const BuiltinTool* builtin = find_builtin(type_of(field));
      builtin != nullptr && builder.is_local() &&
      !field["environment"]["type"].text_or_empty().starts_with("container"))
    tools.emplace_back(builtin->as_function()).path = field.path();
  if (std::optional<Tool> tool = read_own_tool(field)) tools.push_back(std::move(*tool));
  return tools;
}

std::string chosen_name(const Field& field) {
  if (find_builtin(type_of(field)) != nullptr) return type_of(field);
  if (type_of(field) != "function" && type_of(field) != "custom")
    field.refuse("names a tool that this server cannot run", Fault::kUnsupported);
  return full_name(field["namespace"].text_or_empty(), fields_of(field)["name"].text());
}

// Chat has the URL in an object and Responses has it bare, and clients mix the two up.
Field image_source(const Field& part) {
  if (part["file_id"] && !part["image_url"])
    part["file_id"].refuse("names a file, and this server stores none; send 'image_url'",
                           Fault::kUnsupported);
  return part["image_url"].json().is_object() ? part["image_url"]["url"] : part["image_url"];
}

ToolChoice::Mode read_mode(const Field& field) {
  if (!field || field.text() == "auto") return ToolChoice::Mode::kAuto;
  if (field.text() == "none") return ToolChoice::Mode::kNone;
  if (field.text() != "required") field.expected("auto, none or required");
  return ToolChoice::Mode::kRequired;
}

}  // namespace

Role read_role(const Field& field) {
  for (const Role role : {Role::kSystem, Role::kUser, Role::kAssistant, Role::kTool}) {
    if (field.text() == role_name(role)) return role;
  }
  if (field.text() != "developer") field.expected("system, developer, user, assistant or tool");
  return Role::kSystem;
}

void read_content(const Field& content, const Field& body, ConversationBuilder& builder) {
  static const std::map<std::string_view, std::string_view> attachments{{"audio_url", "audio"},
                                                                        {"input_audio", "audio"},
                                                                        {"video_url", "video"},
                                                                        {"file", "file"},
                                                                        {"input_file", "file"}};
  if (content.json().is_string()) {
    builder.add_text(content);
    return;
  }
  if (!content.json().is_array()) content.expected("a string or an array of parts");
  for (const Field& part : content.items()) {
    const std::string& type = part["type"].text();
    if (type == "text" || type == "input_text" || type == "output_text" || type == "refusal") {
      builder.add_text(part[type == "refusal" ? type : "text"]);
    } else if (type == "thinking" && part["thinking"].json().is_array()) {
      // Mistral's clients send reasoning back in this form.
      for (const Field& thought : part["thinking"].items()) builder.add_reasoning(thought["text"]);
    } else if (type == "thinking" && part["thinking"]) {
      builder.add_reasoning(part["thinking"]);
    } else if (type == "image_url" || type == "input_image") {
      builder.add_image(part, [&] { return image_source(part); });
    } else if (const auto kind = attachments.find(type); kind != attachments.end()) {
      builder.add_attachment(part, kind->second);
    } else {
      builder.add_unknown(part);
    }
    builder.mark(read_cache_control(part));
    if (const Field breakpoint = part["prompt_cache_breakpoint"])
      builder.mark(read_marker_lifetime(breakpoint["ttl"], usual_lifetime(body)));
  }
}

void read_tools(const Field& tools, ConversationBuilder& builder) {
  for (const Field& entry : tools.items(kMaxTools)) {
    for (Tool& tool : tools_in(entry, builder))
      builder.add_tool(std::move(tool), read_cache_control(entry));
  }
}

std::vector<std::string> read_late_tools(const Field& tools, ConversationBuilder& builder) {
  std::vector<std::string> names;
  for (const Field& entry : tools.items(kMaxTools)) {
    for (Tool& tool : tools_in(entry, builder)) {
      tool.loading = Tool::Loading::kLate;
      builder.add_found(names.emplace_back(tool.name));
      builder.add_tool(std::move(tool));
    }
  }
  return names;
}

void read_call(const Field& call, const Field& id, ConversationBuilder& builder) {
  const Field fields = fields_of(call);
  const bool is_custom = type_of(call).starts_with("custom");
  const Field given = fields[is_custom ? "input" : "arguments"];
  const std::string name = full_name(call["namespace"].text_or_empty(), fields["name"].text());
  builder.add_call(id.text_or_empty(), name,
                   is_custom ? Json{{kCustomInput, given.text()}} : parse_arguments(given.text()),
                   given);
}

void read_cache_options(const Field& body, ConversationBuilder& builder) {
  const Field options = body["prompt_cache_options"];
  if ((options || body["prompt_cache_retention"]) && options["mode"].text_or_empty() != "explicit")
    builder.mark(usual_lifetime(body));
  builder.mark(read_cache_control(body));
}

ToolChoice read_tool_choice(const Field& body) {
  const Field field = body["tool_choice"];
  ToolChoice choice{.parallel = !body["parallel_tool_calls"] || body["parallel_tool_calls"].flag()};
  if (!field.json().is_object()) {
    choice.mode = read_mode(field);
  } else if (type_of(field) == "allowed_tools") {
    const Field tools = fields_of(field)["tools"];
    choice.mode = read_mode(fields_of(field)["mode"]);
    for (const Field& entry : tools.items(kMaxTools)) choice.names.push_back(chosen_name(entry));
    if (choice.names.empty()) tools.refuse("must have at least one tool");
  } else {
    choice = {ToolChoice::Mode::kRequired, {chosen_name(field)}, false};
  }
  return choice;
}

std::optional<OutputFormat> read_output_format(const Field& format) {
  constexpr OutputFormat::Kind kSchema = OutputFormat::Kind::kSchema;
  if (!format || format["type"].text() == "text") return std::nullopt;
  if (format["type"].text() == "json_object") {
    const Field schema = format["schema"];  // As llama-server takes it.
    return OutputFormat{kSchema, schema ? schema.object() : Json{{"type", "object"}}, false,
                        format.path()};
  }
  if (format["type"].text() != "json_schema")
    format["type"].expected("text, json_object or json_schema");
  const Field fields = fields_of(format);
  return OutputFormat{kSchema, fields["schema"].object(), fields["strict"].flag(), format.path()};
}

}  // namespace reprise::openai
