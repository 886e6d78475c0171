#include "prompt/template_input.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "prompt/schema.h"

namespace reprise {
namespace {

using Messages = std::vector<Message>;

Json escaped(const Json& value, const Markers& markers) {
  if (value.is_string()) return markers.escape(value.get_ref<const std::string&>());
  if (value.is_array()) {
    Json items = Json::array();
    for (const Json& item : value) items.push_back(escaped(item, markers));
    return items;
  }
  if (!value.is_object()) return value;
  // Built in one go, since adding keys one by one would search the object for each.
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& [key, item] : value.items()) {
    members.emplace_back(markers.escape(key), escaped(item, markers));
  }
  return Json::object_t(std::move_iterator(members.begin()), std::move_iterator(members.end()));
}

// What has been put into the messages so far.
struct Placed {
  /// How many pointers may still be placed.
  size_t pointers_left = 0;
  size_t images = 0;
};

// Whitespace at either end stays outside the pointers, where the template can trim it. An image
// takes the place of its tag, and of the line breaks that part that from the text.
std::string escaped_content(const Message& message, const Markers& markers, Placed& placed) {
  // The model's own turns keep their tags: templates look for `</think>` there.
  const bool keep_tags = message.role == Role::kAssistant;
  const std::string_view text = message.content;
  std::string content;
  size_t done = 0;
  auto marker = message.markers.begin();
  const auto copy_until = [&](size_t until) {
    for (; marker != message.markers.end() && placed.pointers_left > 0 &&
           (marker->offset <= until || until == text.size());
         ++marker) {
      if (--placed.pointers_left >= kMaxCacheMarkers) continue;
      const size_t end = trim_end(text).size();
      const size_t at =
          std::clamp(std::clamp(marker->offset, end - trim(text).size(), end), done, until);
      content += markers.escape(text.substr(done, at - done), keep_tags) +
                 Markers::pointer(placed.pointers_left);
      done = at;
    }
    content += markers.escape(text.substr(done, until - done), keep_tags);
  };
  for (const auto& image : message.images) {
    const size_t at = text.find(image->tag, done);
    const size_t number = placed.images++;
    if (at == std::string_view::npos) continue;
    copy_until(at > done && text[at - 1] == '\n' ? at - 1 : at);
    content += Markers::image(number);
    done = at + image->tag.size();
    if (text.substr(done).starts_with('\n')) ++done;
  }
  copy_until(text.size());
  return content;
}

// Each image is a part, as the template expects, and its place starts the text after it.
Json as_parts(std::string_view content) {
  Json parts = Json::array();
  size_t done = 0;
  const auto add_text = [&](size_t end) {
    if (end > done) parts.push_back({{"type", "text"}, {"text", content.substr(done, end - done)}});
    done = end;
  };
  for (auto image = Markers::find_image(content); image;
       image = Markers::find_image(content, image.end)) {
    add_text(image.begin);
    parts.push_back({{"type", "image"}});
  }
  add_text(content.size());
  return parts;
}

// Ids differ between clients and sessions, so calls are numbered instead. Mistral's templates want
// nine letters or digits. Most templates show none, so results are put in the order of their calls.
Messages escaped_messages(std::span<const Message> originals, const Markers& markers,
                          size_t pointers) {
  Messages messages;
  messages.reserve(originals.size());
  std::multimap<std::string_view, ToolCall> unanswered;
  size_t calls = 0;
  Placed placed{pointers};
  for (const Message& original : originals) {
    Message& message =
        messages.emplace_back(original.role, escaped_content(original, markers, placed),
                              markers.escape(original.name), markers.escape(original.reasoning));
    if (!original.tool_calls.empty()) unanswered.clear();
    for (const ToolCall& call : original.tool_calls) {
      const ToolCall named{fmt::format("call{:05}", ++calls % 100'000), markers.escape(call.name)};
      unanswered.emplace(call.id, named);
      message.tool_calls.emplace_back(named).arguments = escaped(call.arguments, markers);
    }
    if (original.role != Role::kTool) continue;
    message.tool_call_id = "call00000";
    if (const auto [call, end] = unanswered.equal_range(original.tool_call_id); call != end) {
      message.tool_call_id = call->second.id;
      message.name = call->second.name;
      unanswered.erase(call);
    }
  }
  const auto is_result = [](const Message& message) { return message.role == Role::kTool; };
  for (auto end = messages.begin(); end != messages.end();) {
    const auto first = std::find_if(end, messages.end(), is_result);
    end = std::find_if_not(first, messages.end(), is_result);
    std::ranges::stable_sort(first, end, {}, &Message::tool_call_id);
  }
  return messages;
}

void add_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

void describe_tools(const Json& tools, const CallFormat& format, Messages& messages) {
  if (messages.empty() || messages.front().role != Role::kSystem)
    messages.insert(messages.begin(), {.role = Role::kSystem});
  std::string text = "You have these tools:\n";
  for (const Json& tool : tools) text += dump_json(member(tool, "function")) + "\n";
  const ToolCall example{.name = "NAME", .arguments = {{"KEY", "VALUE"}}};
  add_paragraph(messages.front().content,
                text + "To call one, write:\n" + write_calls(format, {&example, 1}));
}

// Each further call of a message moves to just before its result.
Messages one_call_at_a_time(Messages messages) {
  Messages result;
  std::unordered_map<std::string, ToolCall> deferred;
  for (Message& message : messages) {
    if (auto call = deferred.extract(message.tool_call_id))
      result.push_back({.role = Role::kAssistant, .tool_calls = {std::move(call.mapped())}});
    for (; message.tool_calls.size() > 1; message.tool_calls.pop_back())
      deferred[message.tool_calls.back().id] = message.tool_calls.back();
    result.push_back(std::move(message));
  }
  return result;
}

// Puts into a message's text what the template would not show of it.
void fit_message(Message& message, const TemplateTraits& traits) {
  if (!message.tool_calls.empty() && !traits.calls) {
    if (!message.content.empty()) message.content += '\n';
    message.content += write_calls(traits.format.calls, std::exchange(message.tool_calls, {}));
  }
  for (ToolCall& call : message.tool_calls) {
    if (!call.arguments.is_object() && !traits.broken_arguments)
      call.arguments = {{"arguments", call.arguments}};
  }
  if (!message.tool_calls.empty() && !traits.text_and_reasoning_with_calls &&
      !message.reasoning.empty()) {
    add_paragraph(message.reasoning, std::exchange(message.content, {}));
  }
  if (message.role == Role::kTool && !traits.results) {
    message = {Role::kUser, fmt::format("<tool_response>\n{}\n</tool_response>", message.content)};
  }
  if (message.content.empty() && message.tool_calls.empty() && !traits.empty_messages)
    message.content = "(empty)";
}

// A system message is never moved to the top, which would change the start of the prompt.
Messages fit_roles(Messages messages, const TemplateTraits& traits) {
  Messages result;
  result.reserve(messages.size());
  for (Message& message : messages) {
    fit_message(message, traits);
    const bool is_leading =
        result.empty() || (result.size() == 1 && result[0].role == Role::kSystem);
    const bool follows_result = !result.empty() && result.back().role == Role::kTool;
    if (message.role == Role::kSystem && !(is_leading ? traits.system : traits.later_system)) {
      if (follows_result && !traits.reasoning_before_user) {
        add_paragraph(result.back().content, message.content);
        continue;
      }
      message.role = Role::kUser;
    }
    const bool may_repeat =
        message.role == Role::kSystem ? traits.later_system : traits.repeated_roles;
    if (!result.empty() && result.back().role == message.role && message.role != Role::kTool &&
        !may_repeat && result.back().tool_calls.empty()) {
      add_paragraph(result.back().content, message.content);
      add_paragraph(result.back().reasoning, message.reasoning);
      result.back().tool_calls = std::move(message.tool_calls);
      continue;
    }
    if (follows_result && message.role == Role::kUser && !traits.user_after_result) {
      result.push_back({Role::kAssistant, "Understood."});
    }
    result.push_back(std::move(message));
  }
  return result;
}

void spell_out_defaults(Json& function) {
  if (!member(function, "parameters", "properties").is_object()) return;
  for (Json& property : function["parameters"]["properties"]) {
    if ((property.contains("enum") || property.contains("oneOf")) && property.contains("default") &&
        !property["default"].is_string())
      property["default"] = dump_json(property["default"]);
  }
}

// Writes out what each `$ref` leads to, while `budget` lasts. One that leads back into itself
// stays.
void inline_references(Json& schema, const Json& root, std::vector<std::string>& open,
                       size_t& budget) {
  constexpr size_t kDeepest = 16;
  const std::string path = string_in(member(schema, "$ref"));
  const Json* target = find_reference(root, path);
  const bool inlines = target != nullptr && target->is_object() && open.size() < kDeepest &&
                       std::ranges::count(open, path) == 0 && budget > 0;
  if (inlines) {
    budget -= std::min(budget, dump_json(*target).size());
    schema.erase("$ref");
    for (const auto& [key, value] : target->items()) schema.emplace(key, Json(value));
    open.push_back(path);
    inline_references(schema, root, open, budget);
    open.pop_back();
  } else if (schema.is_structured()) {
    for (const auto& [key, inner] : schema.items()) {
      if (key != "$defs" && key != "definitions") inline_references(inner, root, open, budget);
    }
  }
}

// The first type stands for all, and the description names them.
void spell_out_type_lists(Json& schema) {
  if (const Json types = member(schema, "type");
      types.is_array() && !types.empty() && types[0].is_string()) {
    std::string description = string_in(member(schema, "description"));
    schema["description"] =
        description.append(description.empty() ? "" : " ") + "Types: " + dump_json(types);
    schema["type"] = types[types[0] == "null" ? types.size() - 1 : 0];
  }
  if (!schema.is_structured()) return;
  for (Json& inner : schema) spell_out_type_lists(inner);
}

void fit_parameters(Json& function, const TemplateTraits& traits) {
  constexpr size_t kMostInlinedBytes = size_t{256} << 10U;
  if (!traits.any_defaults) spell_out_defaults(function);
  if (!member(function, "parameters").is_object()) return;
  Json& schema = function["parameters"];
  if (!traits.references && (schema.contains("$defs") || schema.contains("definitions"))) {
    std::vector<std::string> open;
    size_t budget = kMostInlinedBytes;
    inline_references(schema, Json(schema), open, budget);
  }
  if (!traits.type_lists) spell_out_type_lists(schema);
}

Json tools_json(const Conversation& conversation, const TemplateTraits& traits,
                const Markers& markers) {
  Json tools;
  for (const Tool& tool : conversation.tools) {
    if (!tool.is_up_front()) continue;
    Json& function = tools.emplace_back(escaped(tool_definition(tool), markers))["function"];
    if (traits.tools) fit_parameters(function, traits);
    if (traits.bare_tools || !traits.tools) continue;
    function.emplace("description", "");
    function.emplace("parameters", Json{{"type", "object"}, {"properties", Json::object()}});
  }
  return tools;
}

}  // namespace

Json template_input(const Conversation& conversation, const RequestDefaults& defaults,
                    const Json& fixed_variables, const TemplateTraits& traits,
                    const Markers& markers, bool pointing) {
  Json variables = fixed_variables;
  const auto add_unset = [&](const Json& given, const std::string& effort) {
    for (const auto& [name, value] : given.items())
      variables.emplace(name, escaped(value, markers));
    if (!effort.empty()) variables.emplace("enable_thinking", effort != "none");
    if (traits.efforts.contains(effort)) variables.emplace("reasoning_effort", effort);
  };
  add_unset(conversation.template_variables, conversation.effort);
  add_unset(defaults.template_variables, defaults.effort);

  size_t pointers = 0;
  for (const Message& message : conversation.messages)
    pointers += pointing ? message.markers.size() : 0;
  Messages messages =
      escaped_messages(std::span(conversation.messages)
                           .first(conversation.messages.size() - (conversation.continues ? 1 : 0)),
                       markers, pointers);
  Json tools = tools_json(conversation, traits, markers);
  if (!tools.is_null() && !traits.tools)
    describe_tools(std::exchange(tools, {}), traits.format.calls, messages);
  if (traits.calls && !traits.parallel_calls) messages = one_call_at_a_time(std::move(messages));

  Json list = Json::array();
  for (Message& message : fit_roles(std::move(messages), traits)) {
    const bool has_parts = message.role == Role::kUser && !traits.image_spelling.empty() &&
                           Markers::find_image(message.content);
    Json& json = list.emplace_back(message_json(std::move(message), traits));
    if (has_parts) json["content"] = as_parts(string_in(json["content"]));
  }
  variables["tools"] = std::move(tools);
  variables["messages"] = std::move(list);
  return variables;
}

std::string replace_image_spellings(std::string_view rendered, std::string_view spelling) {
  std::string text;
  size_t done = 0;
  for (auto image = Markers::find_image(rendered); image;
       image = Markers::find_image(rendered, done)) {
    const std::string_view before = rendered.substr(done, image.begin - done);
    const std::string_view solid = trim_end(before);
    const std::string_view place = rendered.substr(image.begin, image.end - image.begin);
    if (!spelling.empty() && solid.ends_with(spelling)) {
      text.append(solid, 0, solid.size() - spelling.size())
          .append(place)
          .append(before, solid.size());
    } else {
      text.append(before).append(place);
    }
    done = image.end;
  }
  return text.append(rendered, done);
}

}  // namespace reprise
