#include "serving/tool_loop.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/error.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using End = ToolLoop::End;

std::string text_of_round(const Request& request) {
  std::string text;
  for (const Message& message : request.conversation()->messages) text += message.content + '|';
  return text;
}

ToolLoop::Round round_calling(const std::vector<std::string>& names, size_t output_tokens = 1) {
  ToolLoop::Round round{{Role::kAssistant}, true, output_tokens};
  for (const std::string& name : names)
    round.reply.tool_calls.push_back({"call_" + name, name, {{"name", "pdf"}}});
  return round;
}

ToolLoop::Round round_saying(const std::string& text) {
  return {{Role::kAssistant, text}, false, 1};
}

// Plays its script, and then behaves as if the client had gone. A byte is a token.
struct ScriptedBackend final : ToolLoop::Backend {
  compose::Summarizer summarizer() override {
    return {
        "model", 100'000,
        [](const Conversation& prompt) { return text_of_round({.prompts = {prompt}}).size(); },
        [this](const Conversation&, size_t) { return "Summary " + std::to_string(++summaries); }};
  }

  void start_round(Request next, size_t index) override {
    if (!fits(text_of_round(next))) throw ContextOverflow("messages", "many tokens", 1);
    EXPECT_EQ(index, sent.size());
    sent.push_back(std::move(next));
  }

  std::optional<ToolLoop::Round> finish_round() override {
    if (script.empty()) return std::nullopt;
    ToolLoop::Round round = std::move(script.front());
    script.pop_front();
    visible.content += round.reply.content;
    return round;
  }

  void show(const std::vector<Part>& parts) override {
    shown.insert(shown.end(), parts.begin(), parts.end());
  }
  std::vector<Message> visible_replies() override { return {visible}; }

  std::vector<Message>& messages() {
    return std::get<Conversation>(request.prompts.front()).messages;
  }

  ToolLoop new_loop() {
    sent.clear();
    const compose::SkillSet skills{{{"pdf", {"pdf", "Reads PDFs.", "Use pdftotext."}}}};
    return {*this,
            request,
            {std::make_shared<compose::SkillSet>(skills)},
            {[this](const std::string& key) {
               return stored.contains(key) ? std::optional(stored.at(key)) : std::nullopt;
             },
             [this](const std::string& key, const Json& value) { stored.emplace(key, value); }}};
  }

  End run(std::deque<ToolLoop::Round> rounds) {
    script = std::move(rounds);
    return new_loop().run();
  }

  void make_summary_due(Compaction::Mode mode) {
    request.layout.compaction = {mode, 2000};
    for (const Role role : {Role::kAssistant, Role::kUser, Role::kAssistant, Role::kUser})
      messages().push_back({role, std::string(600, 'x')});
  }

  Request request{.prompts = {Conversation{{{Role::kUser, "Read this."}}}}};
  std::function<bool(const std::string&)> fits = [](const std::string&) { return true; };
  std::deque<ToolLoop::Round> script;
  std::map<std::string, Json> stored;
  std::vector<Request> sent;
  std::vector<Part> shown;
  Message visible{Role::kAssistant};
  size_t summaries = 0;
};

TEST(ToolLoop, TheModelGoesOnFromTheResultOfOurTool) {
  ScriptedBackend backend;
  EXPECT_EQ(backend.run({round_calling({"load_skill"}), round_saying("Done.")}), End::kReplied);
  ASSERT_EQ(backend.sent.size(), 2);
  EXPECT_THAT(text_of_round(backend.sent[0]), Not(HasSubstr("pdftotext")));
  EXPECT_THAT(text_of_round(backend.sent[1]), HasSubstr("pdftotext"));
}

TEST(ToolLoop, TheNextRequestGetsTheRoundsThatItsClientNeverSaw) {
  ScriptedBackend backend;
  backend.run({round_calling({"load_skill"}), round_saying("Done.")});
  backend.messages().insert(backend.messages().end(), {backend.visible, {Role::kUser, "Thanks."}});
  backend.run({round_saying("Welcome.")});
  EXPECT_THAT(text_of_round(backend.sent.at(0)), HasSubstr("pdftotext"));
}

TEST(ToolLoop, ACallForTheClientOrARoundThatIsCutOffEndsTheReply) {
  ToolLoop::Round cut_off = round_calling({"load_skill"});
  cut_off.awaits_results = false;
  for (const ToolLoop::Round& round :
       {round_calling({"load_skill", "bash"}), round_calling({}), cut_off}) {
    ScriptedBackend backend;
    EXPECT_EQ(backend.run({round}), End::kReplied);
    EXPECT_EQ(backend.sent.size(), 1);
  }
}

TEST(ToolLoop, SeveralChoicesHaveOneRound) {
  ScriptedBackend backend;
  backend.request.choices = 2;
  EXPECT_EQ(backend.run({round_calling({"load_skill"})}), End::kReplied);
  EXPECT_EQ(backend.sent.size(), 1);
}

TEST(ToolLoop, EachRoundMayWriteWhatTheEarlierOnesHaveLeft) {
  expect_property(100, [] {
    ScriptedBackend backend;
    backend.request.max_tokens = any_in(1, 60);
    std::deque<ToolLoop::Round> script;
    std::vector<size_t> expected;
    size_t spent = 0;
    for (size_t calls = any_in(0, 5); calls > 0; --calls) {
      if (spent < backend.request.max_tokens)
        expected.push_back(backend.request.max_tokens - spent);
      spent += script.emplace_back(round_calling({"load_skill"}, any_in(0, 20))).output_tokens;
    }
    const bool has_room = spent < backend.request.max_tokens;
    if (has_room) expected.push_back(backend.request.max_tokens - spent);
    script.push_back(round_saying("Done."));

    RC_ASSERT(backend.run(script) == (has_room ? End::kReplied : End::kLength));
    RC_ASSERT(std::ranges::equal(backend.sent, expected, {}, &Request::max_tokens));
  });
}

TEST(ToolLoop, AModelThatNeverStopsCallingIsForbiddenToAndThenCutOff) {
  ScriptedBackend backend;
  EXPECT_EQ(backend.run(std::deque(2 * compose::kMostRounds, round_calling({"load_skill"}))),
            End::kReplied);
  ASSERT_EQ(backend.sent.size(), compose::kMostRounds + 1);
  EXPECT_EQ(backend.sent.back().tool_choice.mode, ToolChoice::Mode::kNone);
}

TEST(ToolLoop, AResultThatDoesNotFitIsReplacedWithAnError) {
  ScriptedBackend backend;
  backend.fits = [](const std::string& text) {
    return text.find("pdftotext") == std::string::npos;
  };
  EXPECT_EQ(backend.run({round_calling({"load_skill"}), round_saying("Sorry.")}), End::kReplied);
  EXPECT_THAT(text_of_round(backend.sent.at(1)), HasSubstr("too long"));
}

TEST(ToolLoop, AFullContextRefusesTheFirstRoundAndEndsALaterOne) {
  ScriptedBackend backend;
  backend.fits = [&](const std::string&) { return backend.sent.empty(); };
  EXPECT_EQ(backend.run({round_calling({"load_skill"})}), End::kContextFull);
  backend.fits = [](const std::string&) { return false; };
  EXPECT_THROW(backend.run({}), ContextOverflow);
}

TEST(ToolLoop, NothingIsStoredOfAReplyThatItsClientHasLeft) {
  ScriptedBackend backend;
  EXPECT_EQ(backend.run({round_calling({"load_skill"})}), End::kAbandoned);
  EXPECT_TRUE(backend.stored.empty());
}

TEST(ToolLoop, AnEarlyStartWaitsForANewSummaryButNotForAStoredOne) {
  ScriptedBackend backend;
  backend.make_summary_due(Compaction::Mode::kUnseen);
  ToolLoop first = backend.new_loop();
  first.start_unless_summary_is_due();
  EXPECT_EQ(backend.sent.size() + backend.summaries, 0);
  first.start();
  EXPECT_THAT(text_of_round(backend.sent.at(0)), HasSubstr("Summary 1"));

  ToolLoop second = backend.new_loop();
  second.start_unless_summary_is_due();
  EXPECT_EQ(backend.sent.size(), 1);
  second.start();
  EXPECT_EQ(backend.sent.size(), 1);
  EXPECT_EQ(backend.summaries, 1);
  EXPECT_TRUE(backend.shown.empty());
}

TEST(ToolLoop, ASummaryForTheClientIsShownWithOrWithoutAReply) {
  for (const Compaction::Mode mode : {Compaction::Mode::kInReply, Compaction::Mode::kPause}) {
    ScriptedBackend backend;
    backend.make_summary_due(mode);
    const bool pauses = mode == Compaction::Mode::kPause;
    EXPECT_EQ(backend.run({round_saying("Done.")}), pauses ? End::kCompacted : End::kReplied);
    EXPECT_EQ(backend.sent.empty(), pauses);
    EXPECT_THAT(backend.shown, ElementsAre(::testing::Field(&Part::kind, Part::Kind::kCompaction)));
  }
}

}  // namespace
}  // namespace reprise::testing
