// The ledger's lists and sums, under a filter.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "insight/ledger.h"
#include "insight/ledger_format.h"
#include "insight/report.h"

namespace reprise::insight {
namespace {

constexpr size_t kMostFound = 1000;

constexpr const char* kMatches = R"(
    (?3 IN ('', reason) OR (?3 = 'any' AND reason != ''))
    AND ?4 IN ('', outcome) AND ?5 IN ('', model) AND ?6 IN ('', client))";

constexpr const char* kIsNamed = R"(number IN (
    SELECT number FROM requests INDEXED BY by_conversation
    WHERE conversation IN (SELECT value FROM json_each(?7, '$[0]')) UNION ALL
    SELECT number FROM requests INDEXED BY by_id
    WHERE id IN (SELECT value FROM json_each(?7, '$[1]'))))";

// A query whose `{}` stands for a table of requests and the conditions of a filter.
struct FilteredSql {
  explicit FilteredSql(std::string_view sql)
      : any(fmt::format(fmt::runtime(sql),
                        fmt::format("requests INDEXED BY by_time WHERE tenant = ?1 AND time >= ?2 "
                                    "AND ?7 IS NULL AND {}",
                                    kMatches))),
        named(
            fmt::format(fmt::runtime(sql),
                        fmt::format("requests NOT INDEXED WHERE {} AND tenant = ?1 AND time >= ?2 "
                                    "AND {}",
                                    kIsNamed, kMatches))) {}

  std::string any;
  std::string named;
};

// One tenant's rows that pass a filter.
class Selection {
 public:
  Selection(Database& database, std::string tenant, const Ledger::Filter& filter)
      : database_(database), tenant_(std::move(tenant)), filter_(filter) {
    std::optional<Ids> conversations;
    const auto narrow = [&](Ids ids) {
      if (conversations) std::erase_if(ids, [&](auto& id) { return !conversations->contains(id); });
      conversations = std::move(ids);
    };
    if (!filter.conversation.empty()) narrow({filter.conversation});
    if (!filter.parent.empty()) {
      narrow(ids_of(database.query(
          "SELECT id FROM requests INDEXED BY by_parent WHERE parent = ? AND parent != '' LIMIT ?",
          filter.parent, kMostFound)));
    }
    Ids requests;
    if (!filter.search.empty()) {
      Ids found = with_title();
      for (const auto& [id, conversation] : with_id()) {
        if (id == conversation) found.insert(id);
        if (!conversations || conversations->contains(conversation)) requests.insert(id);
      }
      narrow(std::move(found));
    }
    if (conversations) names_ = dump_json(Json::array({*conversations, requests}));
  }

  /// Whether the filter names conversations or requests, which the sums know nothing of.
  bool has_names() const { return names_.has_value(); }
  /// Whether it names more than `kMostFound`, of which the newest count.
  bool is_cut() const { return is_cut_; }

  /// `sql` may use the parameters 1 to 7, and has `more` after those.
  template <class... Values>
  Database::Rows query(const char* sql, const Values&... more) const {
    return database_.query(sql, tenant_, 1000 * filter_.since, filter_.reason, filter_.outcome,
                           filter_.model, filter_.client, names_, more...);
  }
  template <class... Values>
  Database::Rows query(const FilteredSql& sql, const Values&... more) const {
    return query((has_names() ? sql.named : sql.any).c_str(), more...);
  }

 private:
  using Ids = std::set<std::string>;

  Ids ids_of(Database::Rows rows) {
    Ids ids;
    while (rows.next()) ids.emplace(rows.bytes(0));
    is_cut_ |= ids.size() == kMostFound;
    return ids;
  }

  Ids with_title() {
    std::string pattern = "%";
    for (const char c : filter_.search)
      pattern.append(c == '%' || c == '_' || c == '\\' ? "\\" : "") += c == ' ' ? '%' : c;
    return ids_of(database_.query(R"(
        SELECT id FROM requests INDEXED BY titles
        WHERE tenant = ?1 AND title != '' AND title LIKE ?2 ESCAPE '\'
          AND (?3 IS NULL OR sender IN ('', ?3)) ORDER BY time DESC LIMIT ?4)",
                                  tenant_, pattern + '%', filter_.sender, kMostFound));
  }

  // Ids, and those of their conversations. A reply's id has a prefix, which its record's lacks.
  std::vector<std::pair<std::string, std::string>> with_id() const {
    constexpr size_t kLeastDigits = 6;
    const std::string id = filter_.search.substr(filter_.search.find_first_of("-_") + 1);
    if (id.size() < kLeastDigits) return {};
    return database_
        .query(R"(
            SELECT id, conversation FROM requests INDEXED BY by_id
            WHERE id >= ?1 AND id < ?1 || '~' AND tenant = ?2 UNION ALL
            SELECT id, conversation FROM requests INDEXED BY by_reply
            WHERE reply = ?1 AND reply != '' AND tenant = ?2 LIMIT ?3)",
               id, tenant_, kMostFound)
        .all([](const Database::Rows& row) { return std::pair(row.text(0), row.text(1)); });
  }

  Database& database_;
  std::string tenant_;
  const Ledger::Filter& filter_;
  std::optional<std::string> names_;  // JSON: a list of conversations, and one of requests.
  bool is_cut_ = false;
};

struct Sums {
  Sums() = default;
  explicit Sums(const Database::Rows& row)
      : misses(row.bytes(2).empty() ? 0 : row.count(3)), unreported(row.count(14)) {
    for (int column = 3; double& value : values) value = row.real(column++);
  }

  Sums& operator+=(const Sums& more) {
    std::ranges::transform(values, more.values, values.begin(), std::plus());
    misses += more.misses;
    unreported += more.unreported;
    return *this;
  }

  // A cost that no request has is unknown.
  Json json() const {
    constexpr std::array kKeys = {"requests",      "priced_requests",    "input_tokens",
                                  "cached_tokens", "cache_write_tokens", "output_tokens",
                                  "lost_tokens",   "saved_ms",           "cost",
                                  "saved_cost",    "lost_cost"};
    constexpr size_t kFirstCost = 8;
    Json fields = {{"misses", misses}, {"unreported_requests", unreported}};
    for (size_t index = 0; index < values.size(); ++index) {
      Json& field = fields[kKeys[index]];
      if (index < kFirstCost) field = std::llround(values[index]);
      if (index >= kFirstCost && values[1] > 0) field = values[index];
    }
    return fields;
  }

  std::array<double, 11> values{};
  size_t misses = 0;
  size_t unreported = 0;
};

template <class Key>
Json listed(const std::map<Key, Sums>& groups, const char* name) {
  Json list = Json::array();
  for (const auto& [key, sums] : groups) list.emplace_back(sums.json())[name] = key;
  return list;
}

// The advice of the newest request whose usage was not reported.
Json usage_advice(Database& database, const std::string& tenant) {
  Database::Rows row = database.query(R"(
      SELECT upstream FROM requests INDEXED BY unreported
      WHERE tenant = ? AND upstream LIKE '%"advice"%' ORDER BY number DESC LIMIT 1)",
                                      tenant);
  return row.next() ? member(parse_json(row.bytes(0)), "advice") : Json();
}

// What a conversation's misses have cost.
struct Waste {
  size_t misses = 0;
  size_t tokens = 0;
  std::optional<double> cost;
  size_t largest = 0;
  std::string reason;  // That of the largest.
};

std::vector<std::pair<std::string, Waste>> most_wasteful(const Selection& selection, size_t most) {
  static const FilteredSql sql(
      "SELECT conversation, reason, lost_tokens, lost_cost FROM {} AND reason != ''");
  std::unordered_map<std::string, Waste> all;
  bool all_priced = true;
  for (Database::Rows rows = selection.query(sql); rows.next();) {
    Waste& waste = all[rows.text(0)];
    const size_t tokens = rows.count(2);
    const std::optional<double> cost = rows.real_or_null(3);
    ++waste.misses;
    waste.tokens += tokens;
    if (cost) waste.cost = waste.cost.value_or(0) + *cost;
    all_priced &= cost.has_value();
    if (tokens < waste.largest) continue;
    waste.largest = tokens;
    waste.reason = rows.bytes(1);
  }
  std::vector<std::pair<std::string, Waste>> ranked(std::min(most, all.size()));
  const auto rank = [&](const auto& each) {
    return std::pair(all_priced ? each.second.cost.value_or(0) : 0, each.second.tokens);
  };
  std::ranges::partial_sort_copy(all, ranked, std::greater(), rank, rank);
  return ranked;
}

Json describe(Database& database, const std::string& id, const Waste& waste,
              const std::optional<std::string>& sender) {
  const auto end = [&](const char* sql) {
    return database.query(sql, id).first(record_in).value_or(Record());
  };
  const Record first = end("SELECT * FROM requests WHERE conversation = ? ORDER BY number LIMIT 1");
  const Record last =
      end("SELECT * FROM requests WHERE conversation = ? ORDER BY number DESC LIMIT 1");
  const bool is_shown = !sender || first.sender.empty() || first.sender == *sender;
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"id", id},
          {"title", or_null(is_shown ? first.title : "")},
          {"parent", or_null(first.parent)},
          {"model", last.model},
          {"client", or_null(last.client)},
          {"first_time", time_text(first.time.value_or(0))},
          {"last_time", time_text(last.time.value_or(0))},
          {"requests", database.run("SELECT count(*) FROM requests WHERE conversation = ?", id)},
          {"misses", waste.misses},
          {"lost_tokens", waste.tokens},
          {"lost_cost", waste.cost ? Json(*waste.cost) : Json()},
          {"reason", or_null(waste.reason)}};
}

}  // namespace

Ledger::Page Ledger::list(const std::string& tenant, const Filter& filter, size_t most,
                          std::optional<int64_t> before) {
  static const FilteredSql sql(R"(
      SELECT * FROM requests WHERE number IN (
        SELECT number FROM {} AND (time, number) < (?8, ?9) ORDER BY time DESC, number DESC LIMIT ?10)
      ORDER BY time DESC, number DESC)");
  const DatabaseFile::Turn database = file_.use();
  const Selection selection(*database, prefix_ + tenant, filter);
  const int64_t number = before.value_or(INT64_MAX);
  const int64_t time =
      before ? database->run("SELECT time FROM requests WHERE number = ? AND tenant = ?", number,
                             prefix_ + tenant)
             : INT64_MAX;
  Database::Rows rows = selection.query(sql, time, number, most + 1);
  Page page;
  int64_t last = 0;
  for (; page.records.size() < most && rows.next(); last = rows.integer(0))
    page.records.push_back(record_in(rows));
  if (page.records.size() == most && rows.next()) page.before = last;
  return page;
}

Json Ledger::conversations(const std::string& tenant, const Filter& filter, size_t most) {
  static const FilteredSql newest("SELECT conversation FROM {} ORDER BY time DESC LIMIT 100000");
  const DatabaseFile::Turn database = file_.use();
  const Selection selection(*database, prefix_ + tenant, filter);
  Json list = Json::array();
  std::set<std::string, std::less<>> seen;
  const auto add = [&](std::string_view id, const Waste& waste) {
    if (!seen.contains(id))
      list.push_back(describe(*database, *seen.emplace(id).first, waste, filter.sender));
  };
  for (const auto& [id, waste] : most_wasteful(selection, most)) add(id, waste);
  for (Database::Rows rows = selection.query(newest); list.size() < most && rows.next();)
    add(rows.bytes(0), {});
  return list;
}

Json Ledger::summary(const std::string& tenant, const Filter& filter, int64_t step, bool of_all) {
  constexpr const char* kColumns =
      "tenant, reason, requests, priced, input, cache_read, cache_write, output, lost_tokens, "
      "saved_ms, cost, saved_cost, lost_cost, unreported, model, client";
  static const std::string from_sums = fmt::format(
      "SELECT start, {} FROM sums WHERE span = ?8 AND start >= ?2 / 1000 AND {} AND "
      "iif(?9, (tenant GLOB ?10 || '*') = (?1 GLOB ?10 || '*'), tenant = ?1)",
      kColumns, kMatches);
  static const std::string from_rows = fmt::format(
      "SELECT time / 1000, {} FROM counted WHERE {} AND +tenant = ?1 AND time >= ?2 AND {}",
      kColumns, kIsNamed, kMatches);
  const int64_t span = step % kDay == 0 ? kDay : (step % kHour == 0 ? kHour : kMinute);
  const DatabaseFile::Turn database = file_.use();
  const Selection selection(*database, prefix_ + tenant, filter);
  Sums all;
  std::map<int64_t, Sums> steps;
  std::map<std::string, Sums> reasons;
  std::map<std::string, Sums> tenants;
  std::set<std::string> models;
  std::set<std::string> clients;
  for (Database::Rows rows =
           selection.has_names()
               ? selection.query(from_rows.c_str())
               : selection.query(from_sums.c_str(), span, of_all, std::string(kGatewayPrefix));
       rows.next();) {
    const Sums sums(rows);
    const std::string_view label = rows.bytes(1).substr(prefix_.size());
    all += sums;
    steps[rows.integer(0) / step * step] += sums;
    if (of_all) tenants[std::string(label)] += sums;
    if (sums.misses > 0) reasons[rows.text(2)] += sums;
    if (label != tenant) continue;
    models.insert(rows.text(15));
    clients.insert(rows.text(16));
  }
  models.erase("");
  clients.erase("");
  Json causes = listed(reasons, "reason");
  rank_causes(causes.get_ref<Json::array_t&>(), all.values[0] == all.values[1]);
  Json result = {{"since", filter.since},       {"step", step},
                 {"totals", all.json()},        {"steps", listed(steps, "start")},
                 {"causes", std::move(causes)}, {"models", models},
                 {"clients", clients},          {"truncated", selection.is_cut()}};
  if (!of_all && all.unreported > 0)
    result["usage_advice"] = usage_advice(*database, prefix_ + tenant);
  if (of_all) result["tenants"] = listed(tenants, "tenant");
  return result;
}

}  // namespace reprise::insight
