#include "prompt/template_traits.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "prompt/format_learner.h"

namespace reprise {
namespace {

constexpr const char* kProbe = "probe_7f3a";

Message probe_message(Role role, const char* content = "x") {
  return {role, content};
}

Message probe_calls(std::initializer_list<const char*> names,
                    const Json& arguments = {{"a", "b"}}) {
  Message message{Role::kAssistant};
  for (const char* name : names)
    message.tool_calls.push_back(
        {fmt::format("call0000{}", message.tool_calls.size() + 1), name, arguments});
  return message;
}

Message probe_result(const char* content = "x", const std::string& name = "f") {
  return {.role = Role::kTool, .content = content, .name = name, .tool_call_id = "call00001"};
}

Tool probe_tool(const char* name,
                std::string_view property = R"({"type": "string", "description": "x"})") {
  return {name, "x", {{"type", "object"}, {"properties", {{"a", parse_json(property)}}}}};
}

// Tries a template in the form that `traits` say so far.
class TemplateTrial {
 public:
  TemplateTrial(const ChatTemplate& chat_template, const Json& variables, TemplateTraits& traits)
      : template_(chat_template), variables_(variables), traits_(traits) {}

  void try_roles() {
    const Message system = probe_message(Role::kSystem);
    traits_.chats = shows({probe_message(Role::kUser, kProbe)});
    traits_.no_reasoning = renders({user_, assistant_, user_});
    traits_.system = shows({probe_message(Role::kSystem, kProbe), user_});
    const std::string later = render({system, probe_message(Role::kUser, "first_user"), assistant_,
                                      user_, probe_message(Role::kSystem, kProbe)});
    traits_.later_system = contains_any(later, {kProbe}) &&
                           later.find(kProbe) > later.find("first_user") &&
                           renders({user_, assistant_, system, user_});
    traits_.repeated_roles = renders({user_, user_, assistant_, assistant_, user_});
    traits_.empty_messages = renders({{Role::kUser}, {Role::kAssistant}, user_});
    for (const char* effort : {"none", "minimal", "low", "medium", "high", "xhigh", "max"}) {
      if (!render({user_}, {}, {{"reasoning_effort", effort}}).empty())
        traits_.efforts.insert(effort);
    }
  }

  void try_images() {
    const Json parts = {{{"type", "text"}, {"text", "probe_before"}},
                        {{"type", "image"}},
                        {{"type", "text"}, {"text", kProbe}}};
    const std::string text =
        render({}, {}, {{"messages", Json::array({{{"role", "user"}, {"content", parts}}})}});
    const size_t before = text.find("probe_before");
    const size_t after = text.find(kProbe);
    if (before == std::string::npos || after == std::string::npos || after < before) return;
    const size_t first = before + std::string_view("probe_before").size();
    const std::string_view between = trim(std::string_view(text).substr(first, after - first));
    // A template that takes only strings may print the list itself.
    if (!contains_any(between, {"type"})) traits_.image_spelling = between;
  }

  void try_tools() {
    const auto declares = [&](const Tool& tool) {
      return contains_any(render({user_}, {&tool, 1}), {kProbe});
    };
    traits_.tools = declares(probe_tool(kProbe));
    traits_.bare_tools = declares({kProbe});
    traits_.any_defaults =
        declares(probe_tool(kProbe, R"({"type": "integer", "enum": [1], "default": 1})"));
    traits_.type_lists = declares(probe_tool(
        kProbe,
        R"({"type": ["array", "null"], "description": "x", "items": {"type": ["string", "number"]}})"));
    Tool referring = probe_tool("f", R"({"$ref": "#/$defs/b"})");
    referring.parameters["$defs"]["b"] = {{"type", "object"},
                                          {"properties", {{kProbe, {{"type", "string"}}}}}};
    traits_.references = declares(referring);
    if (traits_.tools) tools_ = {probe_tool("f")};
  }

  void try_calls() {
    for (const int form : {0, 1, 2, 3, 0}) {
      traits_.object_arguments = form % 2 == 0;
      traits_.empty_content_with_calls = form < 2;
      traits_.calls = shows({user_, probe_calls({kProbe}), result_});
      if (traits_.calls) break;
    }
    traits_.parallel_calls = shows({user_, probe_calls({"f", kProbe}), result_, result_});
    traits_.broken_arguments = shows({user_, probe_calls({"f"}, kProbe), result_});
    Message caller = traits_.calls ? probe_calls({"f"}) : assistant_;
    const bool results = traits_.results = shows({user_, caller, probe_result(kProbe)});
    traits_.system &=
        !results || shows({probe_message(Role::kSystem, kProbe), user_, caller, result_});
    traits_.later_system &=
        !results || renders({user_, caller, result_, probe_message(Role::kSystem)});
    traits_.user_after_result = !results || renders({user_, caller, result_, user_});
    caller.reasoning = kProbe;
    traits_.reasoning_before_user =
        !shows({user_, caller, result_}) || shows({user_, caller, result_, user_});
    caller.content = "x";
    traits_.text_and_reasoning_with_calls = !traits_.calls || renders({user_, caller, result_});
  }

  ReplyFormat learn_format() {
    const std::string evidence = template_.source() + render({user_}, tools_) +
                                 render({user_, {Role::kAssistant, "x", "", "x"}}) +
                                 render({user_, probe_calls({"f"}), result_}, tools_);
    ReplyFormat format = known_frame(evidence);
    const std::optional<CallFormat> known = known_calls(evidence);
    if (known) format.calls = *known;
    if (!traits_.calls) return format;

    const RenderReply render_reply = [&](std::span<const Tool> tools, const Message& reply,
                                         bool goes_on) {
      std::vector messages = {user_, reply};
      if (goes_on)
        messages.push_back(reply.tool_calls.empty() ? user_
                                                    : probe_result("x", reply.tool_calls[0].name));
      return render(messages, traits_.tools ? tools : std::span<const Tool>(),
                    {{"add_generation_prompt", false}});
    };
    if (known && reads_back(render_reply, format)) return format;
    if (std::optional<CallFormat> learned = learn_calls(render_reply, format))
      format.calls = std::move(*learned);
    format.reads_calls = reads_back(render_reply, format);
    if (format.reads_calls) return format;
    // Where it is we who describe the tools, we can also teach and write the calls.
    format.calls = known_frame("").calls;
    format.reads_calls = !traits_.tools;
    traits_.calls = false;
    return format;
  }

 private:
  // Empty if the template refuses.
  std::string render(const std::vector<Message>& messages, std::span<const Tool> tools = {},
                     const Json& more = Json::object()) const {
    Json all = variables_;
    for (const Message& message : messages)
      all["messages"].push_back(message_json(message, traits_));
    for (const Tool& tool : tools) all["tools"].push_back(tool_definition(tool));
    all.update(more);
    try {
      return template_.render(all, 0);
    } catch (const Error&) {
      return "";
    }
  }
  bool renders(const std::vector<Message>& messages) const {
    return !render(messages, tools_).empty();
  }
  bool shows(const std::vector<Message>& messages) const {
    return contains_any(render(messages, tools_), {kProbe});
  }

  const ChatTemplate& template_;
  const Json& variables_;
  TemplateTraits& traits_;
  std::vector<Tool> tools_;
  Message user_ = probe_message(Role::kUser);
  Message assistant_ = probe_message(Role::kAssistant);
  Message result_ = probe_result();
};

}  // namespace

TemplateTraits::TemplateTraits(const ChatTemplate& chat_template, const Json& variables)
    : reasoning_content(chat_template.mentions("reasoning_content")) {
  TemplateTrial trial(chat_template, variables, *this);
  trial.try_roles();
  trial.try_images();
  trial.try_tools();
  trial.try_calls();
  format = trial.learn_format();
}

Json message_json(Message message, const TemplateTraits& traits) {
  constexpr size_t kMostKeys = 6;
  Json json = Json::object();
  json.get_ref<Json::object_t&>().reserve(kMostKeys);  // It would copy its members to grow.
  json["role"] = role_name(message.role);
  const bool is_null =
      message.content.empty() && !message.tool_calls.empty() && !traits.empty_content_with_calls;
  json["content"] = is_null ? Json() : Json(std::move(message.content));
  if (message.role == Role::kAssistant && !traits.no_reasoning) json["reasoning_content"] = "";
  const auto add = [&](const char* key, const std::string& text) {
    if (!text.empty()) json[key] = text;
  };
  add("name", message.name);
  add("tool_call_id", message.tool_call_id);
  add(traits.reasoning_content ? "reasoning_content" : "reasoning", message.reasoning);
  if (!traits.reasoning_content) add("thinking", message.reasoning);
  for (ToolCall& call : message.tool_calls) {
    Json& entry = json["tool_calls"].emplace_back();
    entry["id"] = call.id;
    entry["type"] = "function";
    entry["function"]["name"] = call.name;
    entry["function"]["arguments"] =
        traits.object_arguments ? std::move(call.arguments) : Json(dump_json(call.arguments));
  }
  return json;
}

}  // namespace reprise
