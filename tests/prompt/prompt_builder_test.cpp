#include "prompt/prompt_builder.h"

#include "base/error.h"
#include "support/property.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

class Prompts : public ::testing::Test {
 protected:
  Tokens build(const Prompt& prompt, size_t context = 10'000) const {
    return build_prompt(model, prompt, context, 0);
  }

  std::string spell(const Tokens& tokens) const {
    std::string text;
    for (const Token token : tokens) text += model.tokenizer.piece(token);
    return text;
  }

  TinyFile file;
  Model model{file.path()};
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
                   .tools = Json::array({hostile})});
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
  const Json tool = {{"function", {{"name", "weather"}}}};
  const std::string text = spell(
      build(Conversation{.messages = {{.role = Role::kAssistant,
                                       .tool_calls = {{"id", "weather", {{"city", "Rome"}}}}}},
                         .tools = Json::array({tool})}));
  EXPECT_TRUE(text.starts_with("system:You have these tools:\n{\"name\":\"weather\"}"));
  EXPECT_TRUE(text.ends_with(
      R"(assistant:<tool_call>{"name":"weather","arguments":{"city":"Rome"}}</tool_call>;)"));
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
