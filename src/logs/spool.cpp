#include "logs/spool.h"

#include "insight/record.h"

namespace reprise::logs {
namespace {

constexpr const char* kTables = R"(
  PRAGMA temp_store = FILE;
  PRAGMA temp.page_size = 16384;
  PRAGMA temp.cache_size = -32768;
  PRAGMA temp.journal_mode = OFF;
  CREATE TEMP TABLE entries (
      key TEXT UNIQUE, time INTEGER, output INTEGER, has_prompt INTEGER, reply TEXT, request TEXT);
  CREATE INDEX temp.by_time ON entries (time);
  CREATE TEMP TABLE results (key TEXT, reply TEXT, request TEXT);
  CREATE INDEX temp.by_key ON results (key);
  BEGIN;
)";

Json counts_of(const Usage& usage) {
  Json summaries = Json::array();
  for (const Usage& summary : usage.summaries) summaries.push_back(counts_of(summary));
  return {usage.prompt_tokens,       usage.cached_tokens,     usage.written_tokens,
          usage.long_written_tokens, usage.completion_tokens, std::move(summaries)};
}

Usage usage_of(const Json& counts) {
  Usage usage{counts.at(0), counts.at(1), counts.at(2), counts.at(3), counts.at(4)};
  for (const Json& summary : counts.at(5)) usage.summaries.push_back(usage_of(summary));
  return usage;
}

std::string reply_text(const Entry& entry) {
  Json reply = Json::array({entry.outcome});
  if (entry.reported)
    reply = {entry.outcome, entry.reported->has_cached, counts_of(entry.reported->usage)};
  return dump_json(reply);
}

void read_reply(std::string_view text, Entry& entry) {
  const Json reply = parse_json(text);
  entry.outcome = reply.at(0);
  if (reply.size() > 1) entry.reported = {usage_of(reply.at(2)), reply.at(1)};
}

// Two lines, of which the second is the body.
std::string request_text(const Entry& entry) {
  Json fields = {entry.key,    entry.time ? Json(*entry.time) : Json(),
                 entry.model,  entry.client,
                 entry.api,    entry.batch,
                 entry.file,   entry.line,
                 entry.in_line};
  if (const std::optional<Turn>& turn = entry.turn) {
    fields.push_back(
        Json::array({turn->thread, turn->parent, turn->previous, turn->title, turn->tools,
                     turn->system, turn->event ? insight::miss_json(*turn->event) : Json()}));
  }
  return dump_json(fields) + '\n' + (entry.body.is_null() ? "" : dump_json(entry.body));
}

Entry entry_in(const Database::Rows& row) {
  const std::string_view text = row.bytes(1);
  const size_t end = text.find('\n');
  const Json fields = parse_json(text.substr(0, end));
  Entry entry{.key = fields.at(0),
              .model = fields.at(2),
              .client = fields.at(3),
              .api = fields.at(4),
              .batch = fields.at(5),
              .file = fields.at(6),
              .line = fields.at(7),
              .in_line = fields.at(8)};
  if (!fields.at(1).is_null()) entry.time = fields.at(1).get<int64_t>();
  if (const Json& turn = fields.back(); turn.is_array()) {
    entry.turn = {turn.at(0), turn.at(1), turn.at(2), turn.at(3), {}, turn.at(4), turn.at(5)};
    if (!turn.at(6).is_null()) entry.turn->event = insight::read_miss(turn.at(6));
  }
  if (end + 1 < text.size()) entry.body = parse_json(text.substr(end + 1), SIZE_MAX);
  read_reply(row.bytes(0), entry);
  return entry;
}

}  // namespace

Spool::Spool() : database_("", 0) {
  database_.script(kTables);
}

void Spool::add(const Entry& entry) {
  if (entry.batch == Entry::Batch::kResult) {
    database_.run("INSERT INTO results VALUES (?, ?, ?)", entry.key, reply_text(entry),
                  request_text(entry));
    return;
  }
  last_time_ = entry.time.value_or(last_time_);
  // Two batches may have the same ids, for other requests.
  const bool is_unique = !entry.key.empty() && entry.batch == Entry::Batch::kNone;
  const bool has_prompt = !entry.body.is_null() || (entry.turn && !entry.turn->tools.empty());
  // A reply that is logged in parts has its final count in the last, and one part may have the
  // prompt.
  database_.run(R"(
      INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
      SET output = max(output, excluded.output), has_prompt = max(has_prompt, excluded.has_prompt),
          reply = iif(excluded.output > output, excluded.reply, reply),
          request = iif(excluded.has_prompt > has_prompt, excluded.request, request)
      WHERE excluded.output > output OR excluded.has_prompt > has_prompt)",
                is_unique ? std::optional(entry.key) : std::nullopt, last_time_,
                entry.reported ? entry.reported->usage.completion_tokens : 0, has_prompt ? 1 : 0,
                reply_text(entry), request_text(entry));
}

size_t Spool::size() {
  return static_cast<size_t>(database_.run("SELECT count(*) FROM entries"));
}

void Spool::drain(const std::function<void(Entry)>& take) {
  for (Database::Rows rows = database_.query(
           "SELECT reply, request FROM entries INDEXED BY by_time ORDER BY time, rowid");
       rows.next();) {
    Entry entry = entry_in(rows);
    if (entry.batch == Entry::Batch::kRequest) {
      for (Database::Rows result = database_.query(R"(
               DELETE FROM results WHERE rowid = (SELECT min(rowid) FROM results WHERE key = ?)
               RETURNING reply)",
                                                   entry.key);
           result.next();)
        read_reply(result.bytes(0), entry);
    }
    take(std::move(entry));
  }
  for (Database::Rows rows = database_.query("SELECT reply, request FROM results"); rows.next();)
    take(entry_in(rows));
}

}  // namespace reprise::logs
