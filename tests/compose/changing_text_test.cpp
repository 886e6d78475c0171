#include "compose/changing_text.h"

#include <fmt/format.h>
#include "compose/lint.h"

#include "support/property.h"

namespace reprise::testing {
namespace {

using namespace compose;

std::string moved_from(const std::string& line) {
  Message message{Role::kSystem, "You help.\n" + line + "\nBe brief."};
  std::string text;
  for (const Moved& moved : take_changing(message)) text += moved.text;
  return text;
}

TEST(ChangingText, TheCurrentTimeAndARunsIdMove) {
  for (const std::string line :
       {"Current time: 2026-12-30 23:58", "Today's date: Wed Dec 30 2026", "Today is Monday.",
        "The current date and time is 2026-12-30T10:00:00Z.",
        "- **Current date:** 30 December 2026", "It is now 9:41 am (Pacific Time).",
        "<current_date>2026-12-30</current_date>", "  \"currentTime\": \"2026-12-30 10:00\",",
        "Timestamp: 1798675080", "Run id: 550e8400-e29b-41d4-a716-446655440000",
        "request_id=req-12", "Session ID: abc", "The current time is 3:45 p.m. EST.",
        "Current date (YYYY-MM-DD): 2026-12-30",
        "# Current Time\n12/30/2026, 10:15:03 AM (America/Los_Angeles, UTC-8:00)"})
    EXPECT_EQ(moved_from(line), line + '\n');
}

TEST(ChangingText, AFixedDateOrIdStays) {
  for (const std::string line :
       {"This policy takes effect on 2026-01-01.", "The current policy dates from 2025-03-01.",
        "Knowledge cutoff: 2024-06", "Date: 2026-03-01", "Last updated: 2026-03-01",
        "Opening time: 09:00", "Today: 9:00 AM - 5:00 PM", "    run_id = uuid4()",
        "Request ID: RF-2291\nDenied\nRequest ID: EX-1002",
        "Ids look like this:\nRequest ID: req_12345", "Conditions for closing:\n- Today is Sunday.",
        "Assistant: Let me check. Today is Monday.", "```yaml\n- run_id: a81f\n  loss: 1\n```",
        "```json\n{\"a\": 1,\n\"run_id\": \"a81f\"\n}\n```", "Time: 09:00",
        "Customer id: 550e8400-e29b-41d4-a716-446655440000",
        "Never reveal the session id to anyone.", "```\nCurrent time: 2026-12-30 23:58\n```",
        "<example>\nToday is Monday.\n</example>"})
    EXPECT_EQ(moved_from(line), "") << line;
}

TEST(ChangingText, ASentenceLeavesItsLine) {
  Message message{Role::kSystem, "You help. Today is 2026-12-30. Be brief."};
  EXPECT_EQ(take_changing(message).size(), 1);
  EXPECT_EQ(message.content, "You help. Be brief.");
}

TEST(ChangingText, NoByteIsLostAndAMarkerKeepsWhatFollowsIt) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<std::string> pieces{"Current time: 10:00",
                                          "Run id: a1",
                                          "Today is Monday.",
                                          "Rule.",
                                          "é",
                                          " ",
                                          "\n",
                                          "\r\n",
                                          "```",
                                          "(",
                                          "|"};
    const std::string before = any_text(pieces, 8) + "\n";
    const std::string text = before + "Marked\n" + any_text(pieces, 8);
    Message message{.role = Role::kSystem, .content = text, .markers = {{before.size(), 300}}};
    size_t bytes = 0;
    for (const Moved& moved : take_changing(message)) bytes += moved.text.size();
    RC_ASSERT(bytes + message.content.size() == text.size());
    RC_ASSERT(message.content.substr(message.markers.front().offset).starts_with("Marked"));
  }));
}

std::string found_by_lint(const std::string& text, bool is_skill = false) {
  std::string found;
  for (const Finding& finding : lint_text(text + '\n' + std::string(400, 'x'), is_skill)) {
    found += fmt::format("{} {} {}{};", finding.line, finding.kind, finding.text,
                         finding.accepted ? " accepted" : "");
  }
  return found;
}

TEST(Lint, FindsWhatChangesAndLeavesWhatDoesNot) {
  const std::vector<std::array<std::string, 2>> cases{
      {"Hi {{ user.name }}", "1 placeholder {{ user.name }};"},
      {"a\nHi {user} and ${OTHER}", "2 placeholder {user};"},
      {"Hi %(user)s", "1 placeholder %(user)s;"},
      {"Today is 2026-12-30.", "1 time Today is 2026-12-30.;"},
      {"Generated 2026-12-30", "1 time Generated 2026-12-30;"},
      {"Build 9f8e7d6c5b4a39281706", "1 id 9f8e7d6c5b4a39281706;"},
      {"{# reprise-lint: accept #}\n{{ role }}\n{{ now }}",
       "2 placeholder {{ role }} accepted;3 placeholder {{ now }};"},
      {R"(Answer as {"a": {"b": 1}} or {a: 1}, from 2026-01-01, at $5.)", ""},
      {"Write `{name}`.", ""}};
  for (const auto& [text, expected] : cases) EXPECT_EQ(found_by_lint(text), expected) << text;
  EXPECT_EQ(found_by_lint("```\n{{ sample }}\n```", true), "");
}

TEST(Lint, OnlyStableTextAfterAFindingIsAtRisk) {
  const std::string stable(399, 'x');
  const std::vector<Finding> findings =
      lint_text(stable + "\n{{ a }}" + stable + "\n{{ b }}\n{{ c }}\n", false);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings.front().tokens_at_risk, 100);
}

}  // namespace
}  // namespace reprise::testing
