#include "prompt/reply_parser.h"

#include <fmt/format.h>

#include "base/text.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

const std::vector<Tool>& parser_tools() {
  static const std::vector<Tool> tools{{.name = "edit", .parameters = parse_json(R"({"properties": {
      "text": {"type": "string"}, "short": {"type": "string", "minLength": 1},
      "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "count": {"type": "integer"}}})")}};
  return tools;
}

ReplyFormat format_named(std::string_view name) {
  const char* evidence = "</think>";
  if (name == "gpt-oss") evidence = "<|channel|>analysis<|message|>";
  if (name == "gemma") evidence = "<|channel>thought";
  if (name == "mistral") evidence = "[THINK]";
  return {choose_reply_format(evidence).reasoning,
          *std::ranges::find(call_formats(), name, &CallFormat::name)};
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
    if (part.kind == Part::Kind::kCall)
      text += fmt::format("[{}{}]", part.call.name, dump_json(part.call.arguments));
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

ToolCall any_call() {
  const std::vector<Json> values{
      1, -2.5, true, nullptr, Json::array({1, "a, b"}), {{"k", {{"l", "m"}}}}};
  ToolCall call{.name = "edit", .arguments = Json::object()};
  if (any_in(0, 1) == 0) call.arguments["z"] = any_of(values);
  if (any_in(0, 3) > 0)
    call.arguments["text"] = any_text(
        {"a", " ", "\n", "\"", "'", "\\", "}", ")", ",", ":", "é", "1", "</tool_call>"}, 6);
  return call;
}

TEST(ReplyParser, ReadsWhatIsWrittenHoweverItIsCutAndLosesNothingOfALeftOverStart) {
  for (const CallFormat& calls : call_formats()) {
    EXPECT_TRUE(rc::check([&] {
      std::vector<ToolCall> written{any_call()};
      if (!calls.join.empty() && any_in(0, 1) == 0) written.push_back(any_call());
      std::string expected;
      for (const ToolCall& call : written)
        expected += fmt::format("[edit{}]", dump_json(call.arguments));
      const ReplyFormat format = format_named(calls.name);
      RC_ASSERT(parsed(format, write_calls(calls, written), 7) == expected);

      std::string start = write_calls(calls, {written.data(), 1});
      start.resize(any_in(0, start.size() - 1));
      RC_ASSERT(parsed(format, start, 7, ReplyParser::Start::kFresh, true) == start);
    })) << calls.name;
  }
}

TEST(ReplyParser, AnyReplyGivesTheSamePartsHoweverItIsCut) {
  for (const CallFormat& calls : call_formats()) {
    const ReplyFormat format = format_named(calls.name);
    EXPECT_TRUE(rc::check([&] {
      const ToolCall call = any_call();
      std::vector<std::string> pieces{
          "a", " ", "\n", "{", "}", "<", write_calls(calls, {&call, 1})};
      for (const std::string_view tag :
           {format.reasoning.open, format.reasoning.close, format.reasoning.after, calls.open,
            calls.other_opens[1], calls.close, calls.text_open, calls.ignored[1],
            calls.after_value}) {
        pieces.emplace_back(tag);
        pieces.emplace_back(tag.substr(0, tag.size() / 2));
      }
      const std::string reply = any_text(pieces, 12);
      const auto start = static_cast<ReplyParser::Start>(any_in(0, 2));
      RC_ASSERT(parsed(format, reply, any_of<size_t>({1, 9}), start) ==
                parsed(format, reply, 0, start));
    })) << calls.name;
  }
}

}  // namespace
}  // namespace reprise::testing
