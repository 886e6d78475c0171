#include "prompt/template_traits.h"

#include <initializer_list>

#include "base/error.h"

namespace reprise {
namespace {

constexpr const char* kProbe = "probe_7f3a";

Json probe_message(const char* role, const char* content = "x") {
  return {{"role", role}, {"content", content}};
}

Json probe_calls(std::initializer_list<const char*> names, const Json& arguments = {{"a", "b"}}) {
  Json message = probe_message("assistant", "");
  for (const char* name : names) {
    message["tool_calls"].push_back(
        {{"id", fmt::format("call0000{}", message["tool_calls"].size())},
         {"type", "function"},
         {"function", {{"name", name}, {"arguments", arguments}}}});
  }
  return message;
}

Json probe_result(const char* content) {
  return {{"role", "tool"}, {"content", content}, {"name", "f"}, {"tool_call_id", "call00000"}};
}

}  // namespace

TemplateTraits::TemplateTraits(const ChatTemplate& chat_template, const Json& variables) {
  // Empty if the template refuses.
  const auto render = [&](std::initializer_list<Json> messages, const Json& more = Json::object()) {
    Json all = variables;
    all["messages"] = Json::array_t(messages);
    all.update(more);
    try {
      return chat_template.render(all, 0);
    } catch (const Error&) {
      return std::string();
    }
  };
  const auto shows = [](const std::string& text) { return text.find(kProbe) != std::string::npos; };
  const auto with_tool = [](const Tool& tool) {
    return Json{{"tools", Json::array({tool_definition(tool)})}};
  };
  const Json user = probe_message("user");
  const Json assistant = probe_message("assistant");
  const Json result = probe_result("x");

  system = shows(render({probe_message("system", kProbe), user}));
  const std::string later = render({probe_message("system"), probe_message("user", "first_user"),
                                    assistant, user, probe_message("system", kProbe)});
  later_system = shows(later) && later.find(kProbe) > later.find("first_user");
  repeated_roles = !render({user, user, assistant, assistant, user}).empty();
  empty_messages =
      !render({probe_message("user", ""), probe_message("assistant", ""), user}).empty();

  const Json schema = {{"type", "object"}, {"properties", Json::object()}};
  const std::string declared = render({user}, with_tool({kProbe, "x", schema}));
  tools = shows(declared);
  bare_tools = shows(render({user}, with_tool({kProbe})));
  any_defaults = shows(render(
      {user},
      with_tool(
          {kProbe, "x",
           parse_json(
               R"({"type": "object", "properties": {"a": {"type": "integer", "enum": [1], "default": 1}}})")})));
  const std::string called = render({user, probe_calls({kProbe}), result});
  calls = shows(called);
  parallel_calls = shows(render({user, probe_calls({"f", kProbe}), result, result}));
  broken_arguments = shows(render({user, probe_calls({"f"}, kProbe), result}));
  Json talkative = probe_calls({"f"});
  talkative.update({{"content", "x"}, {"thinking", "x"}});
  text_and_reasoning_with_calls = !calls || !render({user, talkative, result}).empty();
  const Json caller = calls ? probe_calls({"f"}) : assistant;
  results = shows(render({user, caller, probe_result(kProbe)}));
  const Json reminder = probe_message("system");
  later_system = later_system && !render({user, assistant, reminder, user}).empty() &&
                 (!results || !render({user, caller, result, reminder}).empty());
  user_after_result = !results || !render({user, caller, result, user}).empty();
  Json thinker = caller;
  for (const char* key : {"reasoning_content", "reasoning", "thinking"}) thinker[key] = kProbe;
  reasoning_before_user =
      !shows(render({user, thinker, result})) || shows(render({user, thinker, result, user}));

  format = choose_reply_format(chat_template.source() + declared + called);
  reasoning_content = chat_template.mentions("reasoning_content");
  for (const char* effort : {"none", "minimal", "low", "medium", "high", "xhigh", "max"}) {
    if (!render({user}, {{"reasoning_effort", effort}}).empty()) efforts.insert(effort);
  }
}

}  // namespace reprise
