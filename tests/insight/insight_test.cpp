#include <fmt/format.h>

#include <set>

#include "base/files.h"
#include "base/text.h"
#include "insight/diagnosis.h"
#include "insight/ledger.h"
#include "insight/ledger_format.h"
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
      {"Read John 3:16 aloud.", "Read John 3:17 aloud.", "text_changed"},
      {"Mon 9:15", "Mon 9:16", "timestamp"},
      {"Time 9:15", "Time 9:16", "timestamp"},
      {"Berlin 9:15 pm", "Berlin 9:16 pm", "timestamp"},
      {"The balance is 1700000000.", "The balance is 1700000500.", "text_changed"},
      {"You owe $1800000000", "You owe $1800000001", "text_changed"},
      {"Account created_at: 1800000000", "Account created_at: 1800000001", "timestamp"},
      {"The user is April.", "The user is June.", "text_changed"},
      {"Hello. Be kind.", "Hello April. Be kind.", "text_changed"},
      {"Month: April", "Month: May", "timestamp"},
      {"on the 3rd of April", "on the 3rd of May", "timestamp"},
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

TEST(Diagnoser, AReplyThatComesBackInOtherTokensIsNotTheTemplatesFault) {
  constexpr Token kTwice = 256;  // Spells "aa".
  const auto spell = [](TokenSpan tokens) {
    std::string text;
    for (const Token token : tokens)
      text += token == kTwice ? "aa" : std::string(1, static_cast<char>(token));
    return text;
  };
  for (const auto& [token, reason] :
       {std::pair(kTwice, Reason::kRetokenized), {'b', Reason::kTemplate}}) {
    Diagnoser diagnoser(1 << 20);
    const Message question{.role = Role::kUser, .content = std::string(100, 'q')};
    const Message reply{.role = Role::kAssistant, .content = std::string(400, 'a')};
    Tokens tokens(100, 'q');
    tokens.resize(500, 'a');
    diagnoser.diagnose({"1", "", Conversation{{question}}, Json::object(), reply},
                       {tokens, 100, 0, 0, 0, 0, spell});
    tokens.resize(100);
    tokens.resize(300, token);
    const Prompt next = Conversation{{question, reply, {.role = Role::kUser, .content = "On"}}};
    const auto miss =
        diagnoser.diagnose({"2", "", next}, {tokens, 300, 100, 100, 1, 1, spell}).miss;
    EXPECT_EQ(miss.value_or(Miss()).reason, reason);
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
    EXPECT_EQ(ledger.summary("", {}, 60).at("totals").at("cached_tokens"), 7 * kRows);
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
  EXPECT_EQ(ledger.summary("", {}, 60).at("totals").at("cached_tokens"), 7);
  ledger.add("", {.id = "new", .time = 1000, .layout = {{"router", 2}}});
  Record old{"old", 1000, "m", "", "old", "", {10, 7, 0, 0, 2}, "ram", 1.5};
  old.outcome.clear();
  EXPECT_EQ(record_json(ledger.find("", "old").value_or(Record())), record_json(old));
  EXPECT_EQ(ledger.find("", "new").value_or(Record()).layout.at("router"), 2);
}

TEST(Ledger, OneOfAnyLaterFormatOpensWholeAndPartsAGatewaysRowsFromAServers) {
  const std::vector<const char*> formats = ledger_formats();
  for (ptrdiff_t format = 2; format < std::ssize(formats); ++format) {
    const TemporaryFolder folder;
    const std::filesystem::path path = folder.path() / "ledger.db";
    DatabaseFile(path, {formats.begin(), formats.begin() + format}).use()->script(R"(
      INSERT INTO requests (id, time, tenant, model, client, conversation, input, cache_read,
                            cache_write, output, reason, lost_tokens, cost, layout, upstream)
      VALUES ('gone', 1000, '', 'a', '', 'gone', 1, 100, 0, 0, '', 0, NULL, '', ''),
             ('own', 2000, '', 'a', '', 'own', 3, 7, 0, 0, '', 0, NULL, '{"router": 2}', ''),
             ('sent', 3000, '', 'b', '', 'sent', 1, 20, 0, 0, '', 0, 0.5, '', '{"status": 200}');
      DELETE FROM requests WHERE id = 'gone')");
    Ledger server(path, 1 << 20);
    Ledger gateway(path, 1 << 20, true);
    for (const int64_t step : {kMinute, kHour, kDay}) {
      EXPECT_EQ(server.summary("", {}, step, true).at("totals").at("cached_tokens"), 107);
      EXPECT_EQ(server.summary("", {.model = "a"}, step).at("totals").at("cached_tokens"), 7);
      EXPECT_EQ(server.summary("", {}, step).at("totals").at("cost"), Json());
      EXPECT_EQ(gateway.summary("", {}, step, true).at("totals").at("cached_tokens"), 20);
    }
    EXPECT_EQ(server.find("", "own").value_or(Record()).layout.at("router"), 2);
    EXPECT_TRUE(gateway.find("", "sent") && !server.find("", "sent") && !gateway.find("", "own"));
  }
}

TEST(Ledger, ItsSumsPagesAndConversationsAgreeUnderAnyFilter) {
  EXPECT_TRUE(rc::check([] {
    const auto name = [](bool may_be_empty) {
      return may_be_empty && any_in(0, 2) > 0 ? "" : any_of<std::string>({"a", "b"});
    };
    const Ledger::Filter filter{.since = 60 * static_cast<int64_t>(any_in(0, 2)),
                                .reason = any_of<std::string>({"", "", "any", "evicted"}),
                                .model = name(true),
                                .client = name(true),
                                .outcome = any_of<std::string>({"", "", "failed"}),
                                .conversation = name(true)};
    const auto allows = [](const std::string& wanted, std::string_view value) {
      return wanted.empty() || wanted == value || (wanted == "any" && !value.empty());
    };
    Ledger ledger("", SIZE_MAX);
    std::set<std::string> expected;
    size_t lost = 0;
    for (size_t row = any_in(0, 40); row > 0; --row) {
      Record record{std::to_string(row), 50'000 * any_in(0, 4), name(false), name(false),
                    name(false)};
      record.outcome = any_of<std::string>({"stop", "failed"});
      if (any_in(0, 1) == 0)
        record.miss = {.reason = any_of<Reason>({Reason::kEvicted, Reason::kExpired}),
                       .lost_tokens = row};
      const std::string tenant = name(true);
      ledger.add(tenant, record);
      if (!tenant.empty() || record.time < 1000 * filter.since ||
          !allows(filter.reason, record.miss ? reason_name(record.miss->reason) : "") ||
          !allows(filter.model, record.model) || !allows(filter.client, record.client) ||
          !allows(filter.outcome, record.outcome) ||
          !allows(filter.conversation, record.conversation))
        continue;
      expected.insert(record.id);
      lost += record.miss ? row : 0;
    }
    const Json totals = ledger.summary("", filter, 60).at("totals");
    RC_ASSERT(totals.at("requests").get<size_t>() == expected.size());
    RC_ASSERT(totals.at("lost_tokens").get<size_t>() == lost);
    for (const Json& each : ledger.conversations("", filter, 9))
      lost -= each.at("lost_tokens").get<size_t>();
    RC_ASSERT(lost == 0U);
    Ledger::Page page;
    do {
      page = ledger.list("", filter, 3, page.before);
      for (const Record& record : page.records) RC_ASSERT(expected.erase(record.id) == 1U);
      RC_ASSERT(page.before.has_value() == !expected.empty());
    } while (page.before);
  }));
}

}  // namespace
}  // namespace reprise::testing
