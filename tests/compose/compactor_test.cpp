#include "compose/compactor.h"

#include <algorithm>
#include <map>

#include "base/digest.h"
#include "chat/stored_messages.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

using namespace compose;

std::string transcript(const Conversation& conversation) {
  std::string text;
  for (const Message& message : conversation.messages) text += message.content + '|';
  return text;
}

// A byte is a token, and a summary is a digest of what the summariser was shown.
struct CompactingServer {
  std::vector<Message> compact(const std::vector<Message>& dialogue, bool remembers = true) {
    const Summarizer summarizer{
        "model", 100'000, [](const Conversation& prompt) { return transcript(prompt).size(); },
        [this](const Conversation& prompt, size_t) {
          asked.push_back(prompt);
          return sha256_hex(transcript(prompt));
        }};
    Memory memory;
    if (remembers) {
      memory = {[this](const std::string& key) {
                  return stored.contains(key) ? std::optional(stored.at(key)) : std::nullopt;
                },
                [this](const std::string& key, const Json& value) { stored.emplace(key, value); }};
    }
    Compactor compactor(frame, dialogue, options, summarizer, memory);
    compactor.run();
    return compactor.result();
  }

  std::string prompt(const std::vector<Message>& dialogue) const {
    return transcript(arrange(frame, dialogue).conversation);
  }

  SkillSet skills{{{"pdf", {"pdf", "Reads PDFs.", "Use pdftotext."}}}};
  Frame frame{{{{Role::kSystem, "Rules"}}}, skills};
  Compaction options{.threshold = 2000};
  std::map<std::string, Json> stored;
  std::vector<Conversation> asked;
};

// A reply, and what the next request adds to it.
void add_any_step(std::vector<Message>& dialogue) {
  const auto text = [&] {
    return std::to_string(dialogue.size()) + std::string(any_in(0, 200), 'x');
  };
  dialogue.push_back({Role::kAssistant, text()});
  const size_t reply = dialogue.size() - 1;
  const size_t calls = any_in(0, 2);
  for (size_t call = 0; call < calls; ++call) {
    const std::string id = std::to_string(dialogue.size());
    dialogue[reply].tool_calls.push_back({id, "f", Json::object()});
    dialogue.push_back({.role = Role::kTool, .content = text(), .tool_call_id = id});
  }
  if (calls == 0 || any_in(0, 5) == 0) dialogue.push_back({Role::kUser, text()});
}

bool has_each_call_with_its_result(const std::vector<Message>& messages) {
  std::vector<std::string> calls;
  std::vector<std::string> results;
  for (const Message& message : messages) {
    for (const ToolCall& call : message.tool_calls) calls.push_back(call.id);
    if (message.role == Role::kTool) results.push_back(message.tool_call_id);
  }
  return calls == results;
}

TEST(Compactor, AHistoryHasOneResultThatFitsAndOnlyGrowsBetweenSummaries) {
  EXPECT_TRUE(rc::check([] {
    CompactingServer server;
    std::vector<Message> dialogue{{Role::kUser, "Start"}};
    std::vector<Message> result;
    std::string before;
    for (size_t step = 0; step < 20; ++step) {
      add_any_step(dialogue);
      server.asked.clear();
      result = server.compact(dialogue);
      const std::string prompt = server.prompt(result);
      RC_ASSERT(prompt.size() <= 2000U);
      RC_ASSERT(has_each_call_with_its_result(result));
      RC_ASSERT(result.back().content == dialogue.back().content);
      RC_ASSERT(server.asked.size() <= 1U);
      if (server.asked.empty()) RC_ASSERT(prompt.starts_with(before));
      for (Conversation& asked : server.asked) {
        asked.messages.resize(asked.messages.size() - 2);  // The instructions and the reply.
        RC_ASSERT(has_each_call_with_its_result(asked.messages));
        RC_ASSERT(transcript(asked).starts_with(before) || before.starts_with(transcript(asked)));
      }
      before = prompt;
    }
    RC_ASSERT(write_messages(server.compact(dialogue, false)) == write_messages(result));
  }));
}

TEST(Compactor, AToolLoopKeepsItsTaskItsSkillAndLaterInstructions) {
  CompactingServer server;
  std::vector<Message> dialogue{{.content = "First", .extras = {.skills = {"pdf"}}},
                                {Role::kAssistant, "Yes"},
                                {Role::kSystem, "No prices"},
                                {Role::kUser, "The task"}};
  for (size_t step = 0; step < 30; ++step) {
    dialogue.push_back({.role = Role::kAssistant, .tool_calls = {{"1", "f", Json::object()}}});
    dialogue.push_back({Role::kTool, std::string(200, 'r')});
  }
  const std::string prompt = server.prompt(server.compact(dialogue));
  EXPECT_GE(server.asked.size(), 2);
  EXPECT_TRUE(prompt.starts_with("Rules|<skill name=\"pdf\">")) << prompt;
  EXPECT_NE(prompt.find("</summary>|No prices|The task|"), std::string::npos) << prompt;
  EXPECT_EQ(prompt.find("First"), std::string::npos);
}

TEST(Compactor, ASystemPromptOverTheThresholdDoesNotCostASummaryEachTurn) {
  CompactingServer server;
  server.frame.opening.messages.front().content = std::string(3000, 's');
  std::vector<Message> dialogue;
  for (size_t turn = 0; turn < 40; ++turn) {
    dialogue.push_back({Role::kUser, std::string(20, 'q')});
    server.compact(dialogue);
    dialogue.push_back({Role::kAssistant, std::string(20, 'a')});
  }
  EXPECT_GE(server.asked.size(), 1);
  EXPECT_LE(server.asked.size(), 6);
}

}  // namespace
}  // namespace reprise::testing
