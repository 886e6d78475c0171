#include <fmt/format.h>

#include "base/files.h"
#include "base/text.h"
#include "insight/diagnosis.h"
#include "insight/ledger.h"
#include "insight/text_change.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

using namespace insight;

TEST(TextChange, NamesWhatChanged) {
  const std::vector<std::array<std::string_view, 3>> cases{
      {"It is Monday.", "It is Tuesday.", "timestamp"},
      {"on the 3rd of May", "on the 4th of May", "timestamp"},
      {"at 9 am", "at 9 pm", "timestamp"},
      {"Dec 31, 2026", "Dec 31, 2027", "timestamp"},
      {"t=1798675080.25", "t=1798675080.5", "timestamp"},
      {"Rules", "[2026-12-30 10:00] Rules", "timestamp"},
      {"550e8400-e29b-41d4-a716", "550e8400-e29b-41d4-b716", "identifier"},
      {"Today: 12/30", "Today: 12/31", "timestamp"},
      {"datetime(2026, 12, 30, 8, 43)", "datetime(2026, 12, 30, 8, 44)", "timestamp"},
      {"5 minutes ago", "6 minutes ago", "timestamp"},
      {"user_id: 1798620221", "user_id: 1798620299", "identifier"},
      {"HEAD a1b2c3d", "HEAD 9f8e7d6", "identifier"},
      {"a b", "a\u00A0b", "whitespace"},
      {"userId=ada", "userId=bob", "identifier"},
      {"a\nb", "a\r\nb", "whitespace"},
      {R"({"a": 1, "b": 2})", R"({"b": 2, "a": 1})", "reordered"},
      {"You may go.", "You must go.", "text_changed"},
      {"version 1.2.3", "version 1.2.4", "text_changed"},
      {"Refunds take 30 days.", "Refunds take 60 days.", "text_changed"},
      {"Since 2026-01-01 we ship.", "Since 2026-01-01 we sell.", "text_changed"}};
  for (const auto& [was, now, reason] : cases)
    EXPECT_EQ(reason_name(describe_change(was, now).reason), reason) << was;
}

Conversation any_conversation() {
  const auto text = [] {
    return any_text(
        {"a", "é", " ", "\n", "12:3", "0", "sk-", "summary: ", "id ", std::string(70, 'x')}, 5);
  };
  Conversation conversation;
  for (size_t count = any_in(0, 2); count > 0; --count)
    conversation.tools.push_back({.name = any_of<std::string>({"f", "g"}),
                                  .description = text(),
                                  .path = "tools[0]",
                                  .index = count});
  for (size_t count = any_in(1, 6); count > 0; --count) {
    Message& message = conversation.messages.emplace_back(static_cast<Role>(any_in(0, 3)), text());
    message.path = message.reasoning_path = "messages";
    if (any_in(0, 3) == 0) message.reasoning = text();
    if (any_in(0, 3) == 0) message.tool_calls.push_back({"", "f", {{"a", text()}}, "call"});
  }
  return conversation;
}

TEST(Diagnoser, AnyTrafficGetsWholeExcerptsAndNoMissWhereARequestOnlyGrows) {
  EXPECT_TRUE(rc::check([] {
    Diagnoser diagnoser(any_of<size_t>({1, 20'000, 1 << 20}));
    Conversation last = any_conversation();
    for (size_t step = 0; step < 12; ++step) {
      const Conversation other = any_conversation();
      const size_t kind = step == 0 ? 1 : any_in(0, 3);
      if (kind == 0) last.messages.push_back(other.messages[0]);
      if (kind == 1) last.tools = other.tools;
      if (kind == 2) last.messages[any_in(0, last.messages.size() - 1)] = other.messages[0];
      if (kind == 3 && last.messages.size() > 1) last.messages.erase(last.messages.begin());
      const Diagnosis diagnosis = diagnoser.estimate({std::to_string(step), "", last}, {});
      RC_ASSERT(diagnosis.cached_tokens <= diagnosis.prompt_tokens);
      if (!diagnosis.miss) continue;
      RC_ASSERT(kind != 0U);
      RC_ASSERT(is_utf8(diagnosis.miss->was) && is_utf8(diagnosis.miss->now) &&
                !diagnosis.miss->path.empty());
    }
  }));
}

TEST(Diagnoser, ALostPrefixHasExpiredOnlyIfItsMarkerHas) {
  for (const auto& [pause, reason] : {std::pair(299, Reason::kEvicted), {301, Reason::kExpired}}) {
    Diagnoser diagnoser(1 << 20);
    const Prompt prompt =
        Conversation{{{.content = std::string(500, 'x'), .markers = {{500, 300}}}}};
    const auto send = [&](int64_t ms) {
      const auto spell = [](TokenSpan tokens) { return std::string(tokens.begin(), tokens.end()); };
      return diagnoser.diagnose({"", "", prompt}, {Tokens(500, 'x'), 500, 0, 0, ms, ms, spell})
          .miss;
    };
    EXPECT_FALSE(send(0));
    EXPECT_EQ(send(int64_t{1000} * pause).value_or(Miss()).reason, reason);
  }
}

TEST(Ledger, StaysWithinItsSizeAndKeepsTheSumsOfWhatItDrops) {
  constexpr size_t kBytes = 1 << 20;
  constexpr size_t kRows = 10'000;
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "ledger.db";
  {
    Ledger ledger(path, kBytes);
    for (size_t row = 0; row < kRows; ++row) {
      ledger.add("", {.id = std::to_string(row),
                      .time = 1000,
                      .usage = {.prompt_tokens = 10, .cached_tokens = 7},
                      .miss = Miss{.advice = std::string(300, 'x')}});
    }
    EXPECT_FALSE(ledger.find("", "0"));
    EXPECT_TRUE(ledger.find("", std::to_string(kRows - 1000)));
    EXPECT_EQ(ledger.summary("", 0, 60).at("totals").at("cached_tokens"), 7 * kRows);
  }
  EXPECT_LE(std::filesystem::file_size(path), kBytes);
}

TEST(Ledger, OneOfFormat1OpensWhole) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "ledger.db";
  RawFile(path, RawFile::Mode::kWrite).write({});
  Database(path, 0).script(R"(
    CREATE TABLE requests (
      number INTEGER PRIMARY KEY, id TEXT, time INTEGER, tenant TEXT, model TEXT, client TEXT,
      conversation TEXT, earlier TEXT, input INTEGER, cache_read INTEGER, cache_write INTEGER,
      output INTEGER, tier TEXT, ttft_ms REAL, saved_ms REAL, cost REAL, saved_cost REAL,
      lost_cost REAL, reason TEXT, lost_tokens INTEGER, miss TEXT);
    CREATE INDEX by_id ON requests (id);
    CREATE TABLE sums (
      span INTEGER, start INTEGER, tenant TEXT, reason TEXT, requests INTEGER, priced INTEGER,
      input INTEGER, cache_read INTEGER, cache_write INTEGER, output INTEGER, lost_tokens INTEGER,
      saved_ms REAL, cost REAL, saved_cost REAL, lost_cost REAL,
      PRIMARY KEY (span, start, tenant, reason)) WITHOUT ROWID;
    CREATE TRIGGER summed AFTER INSERT ON requests BEGIN SELECT 1; END;
    INSERT INTO requests VALUES (1, 'old', 1000, '', 'm', '', 'old', '', 3, 7, 0, 2, 'ram', 1.5,
                                 NULL, NULL, NULL, NULL, '', 0, '');
    INSERT INTO sums VALUES (60, 0, '', '', 1, 0, 3, 7, 0, 2, 0, 0, 0, 0, 0);
    PRAGMA user_version = 1)");
  Ledger ledger(path, 1 << 20);
  EXPECT_EQ(ledger.summary("", 0, 60).at("totals").at("cached_tokens"), 7);
  ledger.add("", {.id = "new", .time = 1000, .layout = {{"router", 2}}});
  const Record old{"old", 1000, "m", "", "old", "", {10, 7, 0, 0, 2}, "ram", 1.5};
  EXPECT_EQ(record_json(ledger.find("", "old").value_or(Record())), record_json(old));
  EXPECT_EQ(ledger.find("", "new").value_or(Record()).layout.at("router"), 2);
}

TEST(Ledger, OneOfFormat2OpensWhole) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "ledger.db";
  const Record old{.id = "old", .time = 1000, .usage = {10, 7}, .layout = {{"router", 2}}};
  Ledger(path, 1 << 20).add("", old);
  Database(path, 0).script(R"(
    ALTER TABLE requests DROP COLUMN reuse;
    ALTER TABLE requests DROP COLUMN sender;
    DROP INDEX by_response;
    DROP INDEX by_first_round;
    ALTER TABLE requests DROP COLUMN response;
    ALTER TABLE requests DROP COLUMN first_round;
    DROP INDEX by_earlier;
    DROP INDEX by_owner;
    ALTER TABLE requests DROP COLUMN owner;
    DROP INDEX by_reply;
    ALTER TABLE requests DROP COLUMN reply;
    PRAGMA user_version = 2)");
  Ledger ledger(path, 1 << 20);
  ledger.add("", {.id = "new", .time = 1000, .usage = {.reuse = {{"kind", "blend"}}}});
  EXPECT_EQ(record_json(ledger.find("", "old").value_or(Record())), record_json(old));
  EXPECT_EQ(ledger.find("", "new").value_or(Record()).usage.reuse.at("kind"), "blend");
}

}  // namespace
}  // namespace reprise::testing
