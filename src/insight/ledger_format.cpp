#include "insight/ledger_format.h"

namespace reprise::insight {
namespace {

constexpr const char* kLedgerSchema = R"(
  CREATE TABLE requests (
    number INTEGER PRIMARY KEY, id TEXT, time INTEGER, tenant TEXT, model TEXT, client TEXT,
    conversation TEXT, earlier TEXT, input INTEGER, cache_read INTEGER, cache_write INTEGER,
    output INTEGER, tier TEXT, ttft_ms REAL, saved_ms REAL, cost REAL, saved_cost REAL,
    lost_cost REAL, reason TEXT, lost_tokens INTEGER, miss TEXT);
  CREATE INDEX by_id ON requests (id);
  CREATE INDEX by_tenant ON requests (tenant);
  CREATE INDEX misses ON requests (tenant) WHERE reason != '';
  CREATE INDEX by_reason ON requests (tenant, reason) WHERE reason != '';
  CREATE TABLE sums (
    span INTEGER, start INTEGER, tenant TEXT, reason TEXT, requests INTEGER, priced INTEGER,
    input INTEGER, cache_read INTEGER, cache_write INTEGER, output INTEGER, lost_tokens INTEGER,
    saved_ms REAL, cost REAL, saved_cost REAL, lost_cost REAL,
    PRIMARY KEY (span, start, tenant, reason)) WITHOUT ROWID;
)";

// A prompt of which the cached share is unknown stays out of the sums, and so of the hit ratio.
constexpr const char* kLedgerFormat2 = R"(
  ALTER TABLE requests ADD COLUMN layout TEXT;
  ALTER TABLE requests ADD COLUMN upstream TEXT;
  ALTER TABLE sums ADD COLUMN unreported INTEGER DEFAULT 0;
  CREATE INDEX unreported ON requests (tenant) WHERE upstream LIKE '%"advice"%';
  DROP TRIGGER IF EXISTS summed;
  CREATE TRIGGER summed AFTER INSERT ON requests BEGIN
    INSERT INTO sums
    SELECT span, new.time / 1000 / span * span, new.tenant, new.reason, 1, new.cost NOT NULL,
      iif(new.cache_read NOT NULL, new.input, 0), ifnull(new.cache_read, 0), new.cache_write,
      new.output, new.lost_tokens, ifnull(new.saved_ms, 0), ifnull(new.cost, 0),
      ifnull(new.saved_cost, 0), ifnull(new.lost_cost, 0), new.upstream LIKE '%"advice"%'
    FROM (SELECT 60 AS span UNION ALL SELECT 3600 UNION ALL SELECT 86400) WHERE true
    ON CONFLICT DO UPDATE SET requests = requests + 1, priced = priced + excluded.priced,
      input = input + excluded.input, cache_read = cache_read + excluded.cache_read,
      cache_write = cache_write + excluded.cache_write, output = output + excluded.output,
      lost_tokens = lost_tokens + excluded.lost_tokens, saved_ms = saved_ms + excluded.saved_ms,
      cost = cost + excluded.cost, saved_cost = saved_cost + excluded.saved_cost,
      lost_cost = lost_cost + excluded.lost_cost, unreported = unreported + excluded.unreported;
  END;
)";

constexpr const char* kLedgerFormat3 = "ALTER TABLE requests ADD COLUMN reuse TEXT;";

// No reader's key is known to match a gateway's earlier records.
constexpr const char* kLedgerFormat4 = R"(
  ALTER TABLE requests ADD COLUMN sender TEXT;
  UPDATE requests SET sender = 'unknown' WHERE tenant = '' AND upstream != '';
  ALTER TABLE requests ADD COLUMN response TEXT;
  ALTER TABLE requests ADD COLUMN first_round TEXT;
  ALTER TABLE requests ADD COLUMN owner INTEGER;
  CREATE INDEX by_owner ON requests (owner) WHERE owner > 1;
  CREATE INDEX by_response ON requests (response) WHERE response != '';
  CREATE INDEX by_first_round ON requests (first_round) WHERE first_round != '';
  CREATE INDEX by_earlier ON requests (earlier) WHERE reason != '';
)";

constexpr const char* kLedgerFormat5 = R"(
  ALTER TABLE requests ADD COLUMN reply TEXT;
  CREATE INDEX by_reply ON requests (reply) WHERE reply != '';
)";

// `by_time` has all that filters and ranks, so that neither reads the rows. The sums of the rows
// that are still there are told apart anew, and the others stay where they were.
constexpr const char* kLedgerFormat6 = R"(
  ALTER TABLE requests ADD COLUMN outcome TEXT DEFAULT '';
  ALTER TABLE requests ADD COLUMN uncomputed INTEGER DEFAULT 0;
  ALTER TABLE requests ADD COLUMN compared INTEGER DEFAULT 0;
  ALTER TABLE requests ADD COLUMN title TEXT DEFAULT '';
  ALTER TABLE requests ADD COLUMN parent TEXT DEFAULT '';
  DROP INDEX IF EXISTS by_tenant;
  DROP INDEX IF EXISTS misses;
  DROP INDEX IF EXISTS by_reason;
  DROP TRIGGER summed;
  CREATE VIEW counted AS SELECT
    number, time, tenant, reason, model, client, outcome, 1 AS requests, cost NOT NULL AS priced,
    iif(cache_read NOT NULL, input, 0) AS input, ifnull(cache_read, 0) AS cache_read, cache_write,
    output, lost_tokens, ifnull(saved_ms, 0) AS saved_ms, ifnull(cost, 0) AS cost,
    ifnull(saved_cost, 0) AS saved_cost, ifnull(lost_cost, 0) AS lost_cost,
    ifnull(upstream LIKE '%"advice"%', 0) AS unreported, upstream != '' AS is_relayed
  FROM requests;
  CREATE VIEW spans (span) AS VALUES (60), (3600), (86400);

  ALTER TABLE sums RENAME TO old_sums;
  CREATE TABLE sums (
    span INTEGER, start INTEGER, tenant TEXT, reason TEXT, model TEXT, client TEXT, outcome TEXT,
    requests INTEGER, priced INTEGER, input INTEGER, cache_read INTEGER, cache_write INTEGER,
    output INTEGER, lost_tokens INTEGER, saved_ms REAL, cost REAL, saved_cost REAL, lost_cost REAL,
    unreported INTEGER, PRIMARY KEY (span, start, tenant, reason, model, client, outcome))
    WITHOUT ROWID;
  INSERT INTO sums
  WITH signed (sign) AS (VALUES (1), (-1)),
    minutes AS MATERIALIZED (
      SELECT time / 60000 * 60 AS minute, tenant, reason, model, client, is_relayed,
        sum(requests) AS a, sum(priced) AS b, sum(input) AS c, sum(cache_read) AS d,
        sum(cache_write) AS e, sum(output) AS f, sum(lost_tokens) AS g, sum(saved_ms) AS h,
        sum(cost) AS i, sum(saved_cost) AS j, sum(lost_cost) AS k, sum(unreported) AS l
      FROM counted GROUP BY 1, 2, 3, 4, 5, 6),
    terms (span, start, tenant, reason, model, client, sign, a, b, c, d, e, f, g, h, i, j, k, l) AS (
      SELECT span, minute / span * span, iif(sign > 0 AND is_relayed, 'gateway ', '') || tenant,
        reason, iif(sign > 0, model, ''), iif(sign > 0, client, ''), sign,
        a, b, c, d, e, f, g, h, i, j, k, l
      FROM minutes, spans, signed
      UNION ALL
      SELECT span, start, tenant, reason, '', '', 1, requests, priced, input, cache_read,
        cache_write, output, lost_tokens, saved_ms, cost, saved_cost, lost_cost, unreported
      FROM old_sums)
  SELECT span, start, tenant, reason, model, client, '', sum(sign * a), sum(sign * b),
    sum(sign * c), sum(sign * d), sum(sign * e), sum(sign * f), sum(sign * g), sum(sign * h),
    sum(sign * i), sum(sign * j), sum(sign * k), sum(sign * l)
  FROM terms GROUP BY 1, 2, 3, 4, 5, 6 HAVING sum(sign * a) > 0;
  DROP TABLE old_sums;
  UPDATE requests SET tenant = 'gateway ' || tenant WHERE upstream != '';

  CREATE INDEX by_time ON requests (
    tenant, time, number, reason, outcome, model, client, conversation, lost_tokens, lost_cost);
  CREATE INDEX by_conversation ON requests (conversation);
  CREATE INDEX by_parent ON requests (parent) WHERE parent != '';
  CREATE INDEX titles ON requests (tenant, time, title, sender) WHERE title != '';
  CREATE TRIGGER summed AFTER INSERT ON requests BEGIN
    INSERT INTO sums
    SELECT span, time / 1000 / span * span, tenant, reason, iif(has_room, model, ''),
      iif(has_room, client, ''), outcome, requests, priced, input, cache_read, cache_write, output,
      lost_tokens, saved_ms, cost, saved_cost, lost_cost, unreported
    FROM counted, spans, (
      SELECT count(*) < 1000 AS has_room FROM sums
      WHERE span = 86400 AND start = new.time / 86400000 * 86400 AND tenant = new.tenant)
    WHERE number = new.number
    ON CONFLICT DO UPDATE SET requests = requests + 1, priced = priced + excluded.priced,
      input = input + excluded.input, cache_read = cache_read + excluded.cache_read,
      cache_write = cache_write + excluded.cache_write, output = output + excluded.output,
      lost_tokens = lost_tokens + excluded.lost_tokens, saved_ms = saved_ms + excluded.saved_ms,
      cost = cost + excluded.cost, saved_cost = saved_cost + excluded.saved_cost,
      lost_cost = lost_cost + excluded.lost_cost, unreported = unreported + excluded.unreported;
  END;
)";

}  // namespace

std::vector<const char*> ledger_formats() {
  return {kLedgerSchema,  kLedgerFormat2, kLedgerFormat3,
          kLedgerFormat4, kLedgerFormat5, kLedgerFormat6};
}

Record record_in(const Database::Rows& row) {
  Record record{row.text(1), row.integer(2), row.text(4), row.text(5), row.text(6), row.text(7)};
  record.usage = {.prompt_tokens = row.count(8) + row.count(9) + row.count(10),
                  .cached_tokens = row.count(9),
                  .written_tokens = row.count(10),
                  .completion_tokens = row.count(11)};
  record.tier = row.text(12);
  record.ttft_ms = row.real_or_null(13);
  record.saved_ms = row.real_or_null(14);
  if (row.real_or_null(15)) record.costs = {row.real(15), row.real(16), row.real(17)};
  if (!row.bytes(20).empty()) record.miss = read_miss(parse_json(row.bytes(20)));
  if (!row.bytes(21).empty()) record.layout = parse_json(row.bytes(21));
  if (!row.bytes(22).empty()) record.upstream = parse_json(row.bytes(22));
  if (!row.bytes(23).empty()) record.usage.reuse = parse_json(row.bytes(23));
  record.sender = row.text(24);
  record.response = row.text(25);
  record.first_round = row.text(26);
  record.outcome = row.text(29);
  record.uncomputed_tokens = row.count(30);
  record.compared = row.integer(31) != 0 || !record.earlier.empty();
  record.title = row.text(32);
  record.parent = row.text(33);
  if (!row.real_or_null(9))
    record.counts = row.real_or_null(8) ? Record::Counts::kNoCache : Record::Counts::kNone;
  return record;
}

}  // namespace reprise::insight
