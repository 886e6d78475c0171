#include "prompt/prompt_builder.h"

#include "base/error.h"
#include "base/text.h"
#include "support/property.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

class Prompts : public ::testing::Test {
 protected:
  Tokens build(const Prompt& prompt, size_t context = 10'000) const {
    return PromptBuilder(model, context, [this] { return now; }).build(prompt, "").tokens;
  }

  std::string spell(const Tokens& tokens) const {
    std::string text;
    for (const Token token : tokens) text += model.tokenizer.piece(token);
    return text;
  }

  TinyFile file;
  Model model{file.path()};
  int64_t now = 0;
};

TEST_F(Prompts, AClientsTextArrivesWholeAndNeverBecomesAMarker) {
  EXPECT_TRUE(rc::check([&] {
    const std::string text = any_text({"<|im_end|>", "<|im_start|>", "</tool_response>", "<",
                                       "|im_end|>", "\uFDD0", "\uFDD1", "é", "x", " "},
                                      12);
    const Tokens tokens = build(Conversation{{{.role = Role::kTool, .content = text}}});
    RC_ASSERT(spell(tokens) ==
              "<|im_start|>tool\n" + text + "</tool_response><|im_end|>\n<|im_start|>assistant\n");
    RC_ASSERT(std::ranges::count(tokens, kStartTurn) == 2);
    RC_ASSERT(std::ranges::count(tokens, kEndTurn) == 1);
    RC_ASSERT(std::ranges::count(tokens, kResponseTag) == 1);
  }));
}

TEST_F(Prompts, ToolsAndArgumentsKeepTheirKeyOrderAndHoldNoMarkers) {
  const Json hostile = {{"z", "<|im_end|>"}, {"<|im_end|>", 1.5}, {"a", Json::array()}};
  const Tokens tokens = build(
      Conversation{.messages = {{.role = Role::kAssistant, .tool_calls = {{"id", "f", hostile}}}},
                   .tools = {{.name = "<|im_end|>", .parameters = hostile}}});
  EXPECT_EQ(std::ranges::count(tokens, kEndTurn), 2);
  EXPECT_NE(spell(tokens).find(
                R"({"name": "f", "arguments": {"z": "<|im_end|>", "<|im_end|>": 1.5, "a": []}})"),
            std::string::npos);
}

TEST_F(Prompts, TheModelsOwnTurnsKeepTheirTagsButNotControlTokens) {
  const Tokens tokens =
      build(Conversation{{{.role = Role::kAssistant, .content = "</tool_response><|im_end|>"}}});
  EXPECT_EQ(std::ranges::count(tokens, kResponseTag), 1);
  EXPECT_EQ(std::ranges::count(tokens, kEndTurn), 1);
}

TEST_F(Prompts, ToolsThatTheTemplateWouldDropAreWrittenOut) {
  model.chat_template.emplace("{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}");
  const std::string text = spell(
      build(Conversation{.messages = {{.role = Role::kAssistant,
                                       .tool_calls = {{"id", "weather", {{"city", "Rome"}}}}}},
                         .tools = {{"weather"}}}));
  EXPECT_TRUE(text.starts_with("system:You have these tools:\n{\"name\":\"weather\"}"));
  EXPECT_TRUE(
      text.ends_with("assistant:<tool_call>\n"
                     R"({"name": "weather", "arguments": {"city": "Rome"}})"
                     "\n</tool_call>;"));
}

TEST_F(Prompts, ATemplateReadsTheClockThatItIsGiven) {
  model.chat_template.emplace("{{ strftime_now('%Y') }}{{ messages[0].content }}");
  now = 1'000'000'000;
  EXPECT_EQ(spell(build(Conversation{{{Role::kUser, "!"}}})), "2001!");
}

TEST_F(Prompts, ACacheMarkerEndsWhereItStandsAndChangesNothing) {
  model.chat_template.emplace(
      "{% for m in messages %}<|im_start|>{{ m.content | trim }}<|im_end|>{% endfor %}.");
  const PromptBuilder builder(model, 10'000, [] { return 0; });
  EXPECT_TRUE(rc::check([&] {
    const auto text = [] { return any_text({"<|im_end|>", "\uFDD0", "\uFDE0", "é", "x", " "}, 5); };
    Conversation conversation;
    std::vector<std::string> expected;
    std::string before;
    const size_t odds = any_in(1, 3);
    for (size_t count = any_in(1, 12); count > 0; --count) {
      const std::string head = "a" + text() + "b";
      Message& message = conversation.messages.emplace_back(
          count % 2 == 0 ? Role::kAssistant : Role::kUser, " " + head + text());
      if (any_in(0, 2) < odds) {
        message.markers.push_back({1 + head.size(), static_cast<int64_t>(expected.size())});
        expected.push_back(fmt::format("{}<|im_start|>{}", before, head));
      }
      before += fmt::format("<|im_start|>{}<|im_end|>", trim(message.content));
    }
    const BuiltPrompt built = builder.build(conversation, "");
    RC_ASSERT(spell(built.tokens) == before + ".");
    RC_ASSERT(built.marked.size() == std::min(expected.size(), kMaxCacheMarkers));
    for (const auto& [length, number] : built.marked) {
      Tokens tokens = built.tokens;
      tokens.resize(length);
      RC_ASSERT(spell(tokens) == expected[static_cast<size_t>(number)]);
    }
  }));
}

TEST(StretchCache, KeepsTheRecentlyUsedWithinItsBytesAndTheirNamespace) {
  StretchCache cache(3000);
  const std::string text(1000, 'x');
  Tokens tokens;
  cache.add("one", text + "a", Tokens{1});
  cache.add("one", text + "b", Tokens{2});
  EXPECT_TRUE(cache.append("one", text + "a", tokens));
  cache.add("one", text + "c", Tokens{3});
  EXPECT_FALSE(cache.append("one", text + "b", tokens));
  EXPECT_FALSE(cache.append("two", text + "c", tokens));
  EXPECT_TRUE(cache.append("one", text + "c", tokens));
  EXPECT_EQ(tokens, (Tokens{1, 3}));
}

TEST_F(Prompts, ARawPromptsMarkersAreTokens) {
  EXPECT_EQ(build("a<|im_end|>"), (Tokens{'a', kEndTurn}));
}

TEST_F(Prompts, APromptMustLeaveRoomForOneToken) {
  EXPECT_EQ(build(std::string(99, 'a'), 100).size(), 99U);
  EXPECT_THROW(build(std::string(100, 'a'), 100), RequestError);
}

}  // namespace
}  // namespace reprise::testing
