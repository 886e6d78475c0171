#include <fmt/format.h>

#include "gateway/optimizer.h"
#include "protocol/any_prompt.h"
#include "protocol/events.h"
#include "protocol/upstream/answer_reader.h"
#include "protocol/upstream/blocks.h"
#include "protocol/upstream/rewrite.h"
#include "protocol/upstream/thinking.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

TEST(EventReader, GivesTheSameEventsHoweverAStreamIsCutAndLosesNoByte) {
  EXPECT_TRUE(rc::check([] {
    const std::string stream =
        any_text({"data: ", "data:", "{\"a\":", "1}", "[DONE]", ": c", "\n", "\r\n", "\r"}, 20);
    const auto read = [&](size_t most) {
      EventReader reader;
      std::string bytes;
      Json data = Json::array();
      for (std::string_view rest = stream; !rest.empty();) {
        const std::string_view piece = rest.substr(0, most == 0 ? rest.size() : any_in(1, most));
        reader.feed(piece);
        rest.remove_prefix(piece.size());
        while (const std::optional<Event> event = reader.next()) {
          bytes += event->text;
          data.push_back(event->data);
        }
      }
      RC_ASSERT(bytes.append(reader.rest()) == stream);
      return dump_json(data);
    };
    RC_ASSERT(read(3) == read(0));
  }));
}

Json any_request_json(size_t depth) {
  const std::vector<std::string> words{"role",  "user",   "content", "text",          "type",
                                       "tools", "system", "input",   "cache_control", "messages",
                                       "name",  "parts",  "output",  "tool_calls",    "thinking"};
  const size_t kind = any_in(0, depth == 0 ? 2 : 7);
  if (kind == 0) return any_of<Json>({nullptr, 1, true, ""});
  if (kind == 1) return any_of(words);
  if (kind == 2) return std::string(3000, ' ') + 'x';
  Json value = kind < 5 ? Json::array() : Json::object();
  for (size_t count = any_in(0, 4); count > 0; --count)
    (value.is_array() ? value.emplace_back() : value[any_of(words)]) = any_request_json(depth - 1);
  return value;
}

TEST(Json, IsWrittenAsTheLibraryWouldWriteIt) {
  EXPECT_TRUE(rc::check([] {
    const std::string text =
        any_text({"a", "é", "\"", "\\", "\n", "\t", "\x01", "\x7F", "\xFF", "\xC3", "/"}, 9);
    const Json value = {{text, Json::array({text, 1.5, any_request_json(3)})}};
    RC_ASSERT(dump_json(value) == value.dump(-1, ' ', false, Json::error_handler_t::replace));
  }));
}

TEST(Optimizer, TakesAnyJsonAndAddsNoMarkerPastTheLimit) {
  EXPECT_TRUE(rc::check([] {
    Optimizer optimizer;
    const auto api = static_cast<Api>(any_in(0, 4));
    Json body = {{list_key(api), any_request_json(4)},
                 {"system", any_request_json(2)},
                 {"tools", any_request_json(3)}};
    for (size_t again = 0; again < 3; ++again) {
      const size_t before = shape_of(api, "", body).markers;
      optimizer.optimize({.api = api, .provider = "anthropic"}, body);
      RC_ASSERT(shape_of(api, "", body).markers <= std::max<size_t>(before, 4));
    }
  }));
}

TEST(PromptShape, AMarkerAndTheFormOfATextAreNoChange) {
  const auto key = [](const char* content) {
    const Json body = parse_json(fmt::format(R"({{"messages": [{{"content": {}}}]}})", content));
    return shape_of(Api::kMessages, "", body).blocks.back().end.key;
  };
  EXPECT_EQ(key(R"("a")"), key(R"([{"type": "text", "text": "a", "cache_control": {}}])"));
  EXPECT_NE(key(R"("a")"), key(R"("b")"));
}

TEST(Thinking, IsBoundFromClaudeFivePointOneUnderAnyPlatformsName) {
  for (const char* model :
       {"claude-fable-5-1", "us.anthropic.claude-opus-5-5-v1:0", "anthropic/claude-sonnet-5.5",
        "claude-opus-6", "claude-haiku-5-5@2026"})
    EXPECT_TRUE(binds_thinking(model)) << model;
  for (const char* model : {"claude-opus-5", "claude-opus-5-20260101", "claude-sonnet-4-5-20250929",
                            "claude-3-7-sonnet-20250219", "deepseek-v5-1", ""})
    EXPECT_FALSE(binds_thinking(model)) << model;
}

TEST(Thinking, SignaturesAreFoundInAnySpellingAndNotWithinText) {
  const char* text = R"([{"signature": "a"}, {"signature" : "b\/c"}, "\"signature\": \"d\"",
                         {"signature": 1}, {"signature":"e"}, {"signature": "cut)";
  EXPECT_EQ(last_signatures(text, 3), (std::vector<std::string>{"e", "b/c"}));
}

TEST(Rewriter, AddedBlocksAreTheSameWhetherAMessageIsAStringOrAList) {
  const auto written = [](const Json& content) {
    Json body = {{"messages", Json::array({{{"role", "user"}, {"content", content}}})}};
    Conversation conversation = read_foreign_conversation(Api::kMessages, body);
    Rewriter rewriter(Api::kMessages, body, conversation);
    rewriter.add_text_as_blocks();
    conversation.messages.front().content.insert(0, "Source\n\n");
    conversation.messages.front().added_before = 8;
    return rewriter.write(conversation);
  };
  EXPECT_EQ(written("Hi"), written(parse_json(R"([{"type": "text", "text": "Hi"}])")));
}

TEST(Rewriter, AReplyKeepsItsSealedReasoningAndTakesItAlongWhenItGoes) {
  Json body = parse_json(R"({"input": [
      {"type": "additional_tools", "tools": []}, {"role": "user", "content": "1"},
      {"type": "reasoning", "encrypted_content": "a"}, {"role": "assistant", "content": "2"},
      {"role": "user", "content": "3"},
      {"type": "reasoning", "encrypted_content": "b"}, {"role": "assistant", "content": "4"},
      {"type": "web_search_call"}]})");
  Conversation conversation = read_foreign_conversation(Api::kResponses, body);
  const Rewriter rewriter(Api::kResponses, body, conversation);
  EXPECT_EQ(rewriter.write(conversation), body);
  conversation.messages.erase(conversation.messages.begin(), conversation.messages.begin() + 3);
  body["input"].erase(body["input"].begin() + 1, body["input"].begin() + 5);
  EXPECT_EQ(rewriter.write(conversation), body);
}

TEST(AnswerReader, GivesOnlyAReplyOfPlainTextThatHasComeToItsNaturalEnd) {
  const auto answer = [](const char* last_choice) {
    AnswerReader reader(Api::kChat);
    for (const char* choice : {R"({"delta": {"content": "Y"}})", last_choice})
      reader.take({{"choices", Json::array({parse_json(choice)})}});
    return reader.answer().value_or(Delta()).message().content;
  };
  EXPECT_EQ(answer(R"({"delta": {"content": "es"}, "finish_reason": "stop"})"), "Yes");
  EXPECT_EQ(answer(R"({"delta": {"content": "es"}})"), "");
  EXPECT_EQ(answer(R"({"delta": {}, "finish_reason": "length"})"), "");
  EXPECT_EQ(answer(R"({"delta": {"tool_calls": [{}]}, "finish_reason": "stop"})"), "");
  EXPECT_EQ(answer(R"({"delta": {"annotations": [{}]}, "finish_reason": "stop"})"), "");
}

}  // namespace
}  // namespace reprise::testing
