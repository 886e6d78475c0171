#include <gmock/gmock.h>

#include "prompt/template_input.h"
#include "support/real_templates.h"

namespace reprise::testing {
namespace {

TEST(RealTemplates, AllThatWriteCallsHaveThemReadBack) {
  size_t writing = 0;
  for (const std::string& name : real_template_names()) {
    EXPECT_TRUE(traits_of_template(name).format.reads_calls) << name;
    writing += traits_of_template(name).calls ? 1 : 0;
  }
  EXPECT_GE(writing, 68U);
}

TEST(RealTemplates, GiveFormatsThatWriteCallsAsTheyDo) {
  const std::vector<ToolCall> calls = {{"", "f", {{"a", "x"}}}, {"", "g", {{"n", 1}}}};
  // clang-format off
  const std::vector<std::array<std::string, 2>> cases{
    {"meetkai-functionary-medium-v3.1", R"(<function=f>{"a": "x"}</function><function=g>{"n": 1}</function>)"},
    {"Apertus-8B-Instruct", R"(<|tools_prefix|>[{"f": {"a": "x"}}, {"g": {"n": 1}}]<|tools_suffix|>)"},
    {"Kimi-K2-Thinking", R"(<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"a": "x"}<|tool_call_end|>)"
                         R"(<|tool_call_begin|>functions.g:1<|tool_call_argument_begin|>{"n": 1}<|tool_call_end|><|tool_calls_section_end|>)"},
    {"google-gemma-4-31B-it", R"(<|tool_call>call:f{a:<|"|>x<|"|>}<tool_call|><|tool_call>call:g{n:1}<tool_call|>)"},
  };
  // clang-format on
  for (const auto& [name, text] : cases)
    EXPECT_EQ(write_calls(traits_of_template(name).format.calls, calls), text);
  EXPECT_EQ(traits_of_template("GLM-4.6").format.calls.end, "<|observation|>");
  EXPECT_EQ(traits_of_template("ByteDance-Seed-OSS").format.reasoning.open, "<seed:think>");
}

TemplateTraits traits_of_source(const std::string& call) {
  return {ChatTemplate("{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
                       "{% for c in m.tool_calls or [] %}" +
                       call + "{% endfor %}<end>{% endfor %}"),
          {{"tools", nullptr}}};
}

TEST(ATemplate, OfANewFormatIsLearnedAndOneThatLosesArgumentsIsNotClaimed) {
  const TemplateTraits learned = traits_of_source(
      "<do {{ c.function.name }}>{% for k, v in c.function.arguments.items() %}"
      "<arg {{ k }}>{{ v if v is string else v | tojson }}</arg>{% endfor %}</do>");
  const ToolCall call{"", "f", {{"a", 1}}};
  EXPECT_TRUE(learned.format.reads_calls);
  EXPECT_EQ(write_calls(learned.format.calls, {&call, 1}), "<do f><arg a>1</arg></do>");
  EXPECT_FALSE(traits_of_source("<do>{{ c.function.name }}</do>").format.reads_calls);
}

Json input_for(const std::string& name, const Conversation& conversation) {
  return template_input(conversation, {}, Json::object(), traits_of_template(name), Markers(),
                        false);
}

TEST(ATemplate, ThatFollowsNoReferenceIsShownItsTargetAndACircleEnds) {
  const Conversation conversation{
      {{Role::kUser, "x"}}, {{"f", "x", parse_json(R"({"properties": {"q": {"$ref": "#/$defs/Q"}},
      "$defs": {"Q": {"type": "object", "properties": {"next": {"$ref": "#/$defs/Q"}}}}})")}}};
  const auto shown = [&](const std::string& name) {
    return dump_json(
        input_for(name, conversation)["tools"][0]["function"]["parameters"]["properties"]["q"]);
  };
  EXPECT_EQ(shown("google-gemma-4-31B-it"),
            R"({"type":"object","properties":{"next":{"$ref":"#/$defs/Q"}}})");
  EXPECT_EQ(shown("Qwen-Qwen3-0.6B"), R"({"$ref":"#/$defs/Q"})");
}

TEST(ATemplate, ThatDropsTheSystemPromptInAToolLoopGetsItFromTheUser) {
  const Json input = input_for("mistralai-Mistral-Nemo-Instruct-2407",
                               {{{Role::kSystem, "Rules."}, {Role::kUser, "Go."}}});
  EXPECT_EQ(dump_json(input["messages"]), R"([{"role":"user","content":"Rules.\n\nGo."}])");
}

}  // namespace
}  // namespace reprise::testing
