#include "prompt/reply_parser.h"

#include <fmt/format.h>

#include "base/text.h"
#include "support/property.h"
#include "support/real_templates.h"

namespace reprise::testing {
namespace {

const std::vector<Tool>& parser_tools() {
  static const std::vector<Tool> tools{{.name = "edit", .parameters = parse_json(R"({"properties": {
      "text": {"type": "string"}, "short": {"type": "string", "minLength": 1},
      "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "count": {"type": "integer"}},
      "required": ["text"]})")}};
  return tools;
}

const ReplyFormat& format_named(const std::string& family) {
  static const std::map<std::string, std::string> templates = {
      {"qwen-json", "Qwen-Qwen3-0.6B"},
      {"qwen-xml", "Qwen3.5-4B"},
      {"lfm2", "LFM2.5-8B-A1B"},
      {"llama3", "meta-llama-Llama-3.3-70B-Instruct"},
      {"mistral", "mistralai-Ministral-3-14B-Reasoning-2512"},
      {"mistral-json", "mistralai-Mistral-Nemo-Instruct-2407"},
      {"gemma", "google-gemma-4-31B-it"},
      {"gpt-oss", "openai-gpt-oss-120b"},
      {"glm", "GLM-4.7-Flash"}};
  return traits_of_template(templates.contains(family) ? templates.at(family) : family).format;
}

// Reasoning in round brackets, and calls in square ones.
std::string parsed(const ReplyFormat& format, std::string_view reply, size_t most_a_piece = 0,
                   ReplyParser::Start start = ReplyParser::Start::kFresh, bool cut_off = false) {
  ReplyParser parser(format, parser_tools(), start, false);
  Delta delta;
  while (!reply.empty()) {
    const std::string_view piece =
        most_a_piece == 0 ? reply : reply.substr(0, any_in(1, most_a_piece));
    parser.feed(piece, delta);
    reply.remove_prefix(piece.size());
  }
  parser.finish(cut_off, delta);
  std::string text;
  for (const Part& part : delta.parts) {
    if (part.kind == Part::Kind::kText) text += part.text;
    if (part.kind == Part::Kind::kReasoning) text += fmt::format("({})", part.text);
    if (part.kind != Part::Kind::kCall) continue;
    text += fmt::format("[{}{}]", part.call.name, part.text);
    EXPECT_EQ(part.text, part.call.text(false));
  }
  return text;
}

TEST(ReplyParser, ReadsEachFamilysReplies) {
  // clang-format off
  const std::vector<std::array<std::string, 3>> cases{
    {"qwen-json", "<think>\nHm.\n</think>\n\nSure.\n<tool_call>\n{\"name\": \"edit\", \"arguments\": {\"z\": 1, \"a\": \"</tool_call>\"}}\n</tool_call>\n<tool_call>{\"name\":\"other\"}</tool_call>\n",
     R"((Hm.)Sure.[edit{"z":1,"a":"</tool_call>"}][other{}])"},
    {"qwen-json", " Say <think> and a < b.\n", " Say <think> and a < b.\n"},
    {"qwen-json", R"(<tool_call>{"name": "edit", "arguments": "{\"a\": 1}"})", R"([edit{"a":1}])"},
    {"qwen-json", R"(<tool_call>[{"name": "edit"}, {"name": "other"}]</tool_call>)", "[edit{}][other{}]"},
    {"qwen-xml", "<tool_call>\n<function=edit>\n<parameter=text>\n 12\n\n</parameter>\n<parameter=count>\n12\n</parameter>\n<parameter=short>\n\"q\"\n</parameter>\n<parameter=note>\nNone\n</parameter>\n<parameter=flag>\nTrue\n</parameter>\n</function>\n</tool_call>",
     R"([edit{"text":" 12\n","count":12,"short":"\"q\"","note":null,"flag":true}])"},
    {"qwen-xml", "<tool_call><function=edit><parameter=note>7</parameter><parameter=text>a</parameter>b</parameter></function></tool_call>",
     R"([edit{"note":"7","text":"a</parameter>b"}])"},
    {"qwen-xml", "<tool_call><function=edit><parameter=count>577777777777777777777777</parameter><parameter=note>0.12345678901234567891</parameter><parameter=x>-0.12345678901234567891</parameter></function></tool_call>",
     R"([edit{"count":577777777777777777777777,"note":"0.12345678901234567891","x":-0.12345678901234567891}])"},
    {"lfm2", "<|tool_call_start|>[edit(count=577777777777777777777777, at=[0.12345678901234567891])]<|tool_call_end|>",
     R"([edit{"count":577777777777777777777777,"at":[0.12345678901234567891]}])"},
    {"llama3", R"( {"type": "function", "name": "edit", "parameters": {"a": 1}}; {"name": "edit", "parameters": {}})", R"([edit{"a":1}][edit{}])"},
    {"llama3", R"({"name": "Ada"})", R"({"name": "Ada"})"},
    {"mistral", R"([THINK]Hm.[/THINK]Sure.[TOOL_CALLS]edit[ARGS]{"a": "[TOOL_CALLS]"}[TOOL_CALLS]edit[CALL_ID]a1[ARGS]{})", R"((Hm.)Sure.[edit{"a":"[TOOL_CALLS]"}][edit{}])"},
    {"mistral-json", R"([TOOL_CALLS] [{"name": "edit", "arguments": {"a": 1}, "id": "abcdefghi"}])", R"([edit{"a":1}])"},
    {"gemma", "<|channel>thought\nHm.\n<channel|><|tool_call>call:edit{n:-1.5,o:{k:[true,null,<|\"|>z<|\"|>]},text:<|\"|>a \"b\"\\n}<|\"|>}<tool_call|>",
     R"((Hm.)[edit{"n":-1.5,"o":{"k":[true,null,"z"]},"text":"a \"b\"\\n}"}])"},
    {"gpt-oss", "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Done.", "(Hm.)Done."},
    {"gpt-oss", R"(<|channel|>commentary<|message|>Sure.<|end|><|start|>assistant<|channel|>commentary to=functions.edit <|constrain|>json<|message|>{"a":1})", R"(Sure.[edit{"a":1}])"},
    {"gpt-oss", R"(<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant to=functions.ns.edit<|channel|>commentary json<|message|>{})", "(Hm.)[ns.edit{}]"},
    {"glm", "<tool_call>edit\n<arg_key>text</arg_key>\n<arg_value>\n1</arg_value><arg_key>count</arg_key><arg_value>1</arg_value>\n</tool_call><tool_call>other</tool_call>",
     R"([edit{"text":"\n1","count":1}][other{}])"},
    {"lfm2", "<|tool_call_start|>[edit(text='it\\'s \"\\x41\"\n\\d', on=True, at=(1, 2,), o={'k': None}), other()]<|tool_call_end|>Wait.",
     R"([edit{"text":"it's \"A\"\n\\d","on":true,"at":[1,2],"o":{"k":null}}][other{}]Wait.)"},
  };
  // clang-format on
  for (const auto& [name, reply, expected] : cases)
    EXPECT_EQ(parsed(format_named(name), reply), expected) << reply;
}

TEST(ReplyParser, ATemplateMayOpenTheReasoning) {
  EXPECT_EQ(parsed(format_named("glm"), "Hm.\n</think>\nYes.", 0, ReplyParser::Start::kInReasoning),
            "(Hm.)Yes.");
}

TEST(ReplyParser, ABrokenCallIsTextAndTheNextOneStillACall) {
  EXPECT_EQ(
      parsed(format_named("qwen-json"),
             R"(A <tool_call>{"name": edit}</tool_call> <tool_call>{"name": "edit"}</tool_call>)"),
      R"(A <tool_call>{"name": edit}</tool_call>[edit{}])");
}

TEST(ReplyParser, ReadsGranitesCallsInTheWrapperOfItsToolsButNotADefinition) {
  const ReplyFormat& format = format_named("ibm-granite-granite-3.3-2B-Instruct");
  const auto wrapped = [](const std::string& parameters) {
    return R"(<tool>{"type": "function", "function": {"name": "edit", "parameters": )" +
           parameters + "}}";
  };
  EXPECT_EQ(parsed(format, wrapped(R"({"text": "a"})")), R"([edit{"text":"a"}])");
  const std::string definition = wrapped(R"({"type": "object", "properties": {"text": {}}})");
  EXPECT_EQ(parsed(format, definition), definition);
}

TEST(ReplyParser, MendsAModelsSlipsAndLeavesWhatItOnlyQuotes) {
  const auto call = [](const std::string& arguments) {
    return "<tool_call>\n<function=edit>\n" + arguments + "</function>\n</tool_call>";
  };
  const std::string text = "<parameter=text>\na\n</parameter>\n";
  const std::string twice = call(text + "<parameter=text>\nb\n</parameter>\n");
  // clang-format off
  const std::vector<std::array<std::string, 2>> cases{
    {"Now.\n<function=edit>\n" + text + "</function>\n</tool_call>", R"(Now.[edit{"text":"a"}])"},
    {"Say <function=edit></function>.\n<function=none></function>", "Say <function=edit></function>.\n<function=none></function>"},
    {call("<parameter=text>\na\n<parameter=count>\n2\n</parameter>\n"), R"([edit{"text":"a","count":2}])"},
    {call("<parameter=text>\na\n"), R"([edit{"text":"a"}])"},
    {call("<parameter=text>\na\n<parameter=count>\n2\n</parameter>\nb\n</parameter>\n"), R"([edit{"text":"a\n<parameter=count>\n2\n</parameter>\nb"}])"},
    {call("<parameter=text>\na\n<parameter=x>\n</parameter>\n"), R"([edit{"text":"a\n<parameter=x>"}])"},
    {"<tool_call><function=\"edit\"><parameter='text'>a</parameter></function></tool_call>", R"([edit{"text":"a"}])"},
    {call("<parameter=text>\n\n</parameter>\n<parameter=count>\n\n</parameter>\n"), R"([edit{"text":""}])"},
    {twice, twice},
    {"<think>Hm.\n" + call(text), R"((Hm.)[edit{"text":"a"}])"},
    {"<think>Hm.\n" + call("") + "\nNo.</think>Yes.", "(Hm.\n" + call("") + "\nNo.)Yes."},
  };
  // clang-format on
  for (const auto& [reply, expected] : cases)
    EXPECT_EQ(parsed(format_named("qwen-xml"), reply), expected) << reply;
}

TEST(ReplyParser, HandsOnALongArgumentWhileItIsWritten) {
  std::string file;
  for (int line = 0; line < 100; ++line) file += fmt::format("print(\"line {}\")\n", line);
  const ToolCall call{.name = "edit", .arguments = {{"count", 1}, {"text", file}}};
  for (const std::string& name : varied_template_names()) {
    if (name == "MiniMax-M3") continue;  // Its tags do not tell where a value ends.
    const ReplyFormat& format = format_named(name);
    const std::string reply = write_calls(format.calls, {&call, 1});
    ReplyParser parser(format, parser_tools(), ReplyParser::Start::kFresh, false);
    Delta delta;
    parser.feed(reply.substr(0, reply.find("line 50")), delta);
    ASSERT_EQ(delta.parts.size(), 1U) << name;
    EXPECT_TRUE(delta.parts[0].is_open && contains_any(delta.parts[0].text, {"line 40"})) << name;
  }
}

ToolCall any_call() {
  const std::vector<Json> values{
      1, -2.5, true, nullptr, Json::array({1, "a, b"}), {{"k", {{"l", "m"}}}}};
  ToolCall call{.name = "edit", .arguments = Json::object()};
  if (any_in(0, 1) == 0) call.arguments["z"] = any_of(values);
  if (any_in(0, 3) > 0)
    call.arguments["text"] =
        any_text({"a", " ", "\n", "\"", "'", "\\", "}", ")", ",", ":", "é", "1", "</tool_call>",
                  "\t", "<b>", "😀", "a line of more than thirty bytes\n"},
                 any_of<size_t>({6, 60}));
  return call;
}

TEST(ReplyParser, ReadsWhatIsWrittenHoweverItIsCutAndEndsACutOffCallWithTheStartOfItsArguments) {
  for (const std::string& name : varied_template_names()) {
    const ReplyFormat& format = format_named(name);
    const CallFormat& calls = format.calls;
    EXPECT_TRUE(rc::check([&] {
      std::vector<ToolCall> written{any_call()};
      if (calls.is_parallel && any_in(0, 1) == 0) written.push_back(any_call());
      std::string expected;
      for (const ToolCall& call : written)
        expected += fmt::format("[edit{}]", dump_json(call.arguments));
      RC_ASSERT(parsed(format, write_calls(calls, written), 7) == expected);

      std::string start = write_calls(calls, {written.data(), 1});
      start.resize(any_in(0, start.size() - 1));
      const std::string cut = parsed(format, start, 7, ReplyParser::Start::kFresh, true);
      RC_ASSERT(cut == parsed(format, start, 0, ReplyParser::Start::kFresh, true));
      if (cut.starts_with("[edit")) {
        RC_ASSERT(expected.substr(0, cut.size() - 1) + "]" == cut);
      } else {
        RC_ASSERT(cut.empty() || cut == start);
        RC_ASSERT(!contains_any(start, {"text"}));
      }
    })) << name;
  }
}

TEST(ReplyParser, AnyReplyGivesTheSamePartsHoweverItIsCut) {
  for (const std::string& name : varied_template_names()) {
    const ReplyFormat& format = format_named(name);
    const CallFormat& calls = format.calls;
    EXPECT_TRUE(rc::check([&] {
      const ToolCall call = any_call();
      std::vector<std::string> pieces{
          "a", " ", "\n", "{", "}", "<", write_calls(calls, {&call, 1})};
      std::vector<std::string_view> tags = format.frame();
      tags.insert(tags.end(), {calls.open, calls.close, calls.before_name, calls.after_value});
      tags.insert(tags.end(), calls.other_opens.begin(), calls.other_opens.end());
      for (const std::string_view tag : tags) {
        pieces.emplace_back(tag);
        pieces.emplace_back(tag.substr(0, tag.size() / 2));
      }
      const std::string reply = any_text(pieces, 12);
      const auto start = static_cast<ReplyParser::Start>(any_in(0, 2));
      RC_ASSERT(parsed(format, reply, any_of<size_t>({1, 9}), start) ==
                parsed(format, reply, 0, start));
    })) << name;
  }
}

}  // namespace
}  // namespace reprise::testing
