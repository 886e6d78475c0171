#include "server/insight_routes.h"

#include <charconv>
#include <map>
#include <utility>

#include "base/text.h"
#include "protocol/api.h"

namespace reprise {
namespace {

constexpr std::string_view kOneRecord = "/v1/cache/requests/";

constexpr const char* kPage =
#include <dashboard.html.inc>
    ;
constexpr const char* kStyle =
#include <dashboard.css.inc>
    ;
constexpr const char* kScript =
#include <dashboard.js.inc>
    ;

std::string parameter(const HttpRequest& http, const char* name, const char* usual = "") {
  const auto found = http.query.find(name);
  return found == http.query.end() ? usual : found->second;
}

int64_t number_parameter(const HttpRequest& http, const char* name, int64_t usual, int64_t most) {
  const std::string text = parameter(http, name);
  int64_t value = usual;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (!text.empty() &&
      (error != std::errc() || end != text.data() + text.size() || value < 1 || value > most))
    throw RequestError(Fault::kInvalid, name, "'{}' must be a whole number from 1 to {}", name,
                       most);
  return value;
}

insight::Ledger::Filter read_filter(const HttpRequest& http) {
  constexpr int64_t kUsualRows = 100;
  constexpr int64_t kMostRows = 1000;
  insight::Ledger::Filter filter{
      number_parameter(http, "before", INT64_MAX, INT64_MAX),
      static_cast<size_t>(number_parameter(http, "limit", kUsualRows, kMostRows)),
      parameter(http, "reason")};
  if (!filter.reason.empty() && filter.reason != "any" &&
      std::ranges::count(kReasonNames, filter.reason) == 0)
    throw RequestError(Fault::kInvalid, "reason", "'reason' must be that of a miss, or any");
  return filter;
}

HttpResponse list_records(insight::Ledger& ledger, const HttpRequest& http) {
  const insight::Ledger::Page page = ledger.list(tenant_label(http.tenant), read_filter(http));
  Json data = Json::array();
  for (const insight::Record& record : page.records) data.push_back(record_json(record));
  return {{{"object", "list"},
           {"data", std::move(data)},
           {"before", page.before ? Json(*page.before) : Json()}}};
}

HttpResponse export_records(insight::Ledger& ledger, const HttpRequest& http) {
  const auto write = [&ledger, tenant = tenant_label(http.tenant),
                      first = read_filter(http)](const HttpResponse::Send& send) {
    insight::Ledger::Filter filter = first;
    filter.most = 1000;
    // With the mark, spreadsheets read it as UTF-8.
    for (std::string lines = "\xEF\xBB\xBF" + insight::csv_header();; lines.clear()) {
      const insight::Ledger::Page page = ledger.list(tenant, filter);
      for (const insight::Record& record : page.records) lines += csv_line(record);
      if (!send(lines) || !page.before) return;
      filter.before = *page.before;
    }
  };
  return {{}, write, "text/csv; charset=utf-8"};
}

HttpResponse find_record(Journal& journal, const HttpRequest& http) {
  const std::string id = record_id(http.path.substr(kOneRecord.size()));
  std::optional<Json> record = journal.find(http.tenant, id);
  if (!record)
    throw RequestError(Fault::kUnknownRecord, "", "there is no record of a request '{}'",
                       excerpt(id));
  return {std::move(*record)};
}

HttpResponse summarize(insight::Ledger& ledger, const Json& about, const HttpRequest& http) {
  struct Range {
    int64_t step;
    int64_t steps;
  };
  static const std::map<std::string, Range> ranges{{"hour", {60, 60}},
                                                   {"day", {1800, 48}},
                                                   {"week", {10'800, 56}},
                                                   {"month", {86'400, 30}},
                                                   {"year", {604'800, 53}}};
  const auto range = ranges.find(parameter(http, "range", "hour"));
  if (range == ranges.end())
    throw RequestError(Fault::kInvalid, "range", "'range' must be hour, day, week, month or year");
  const auto [step, steps] = range->second;
  Json summary =
      ledger.summary(http.is_admin ? std::nullopt : std::optional(tenant_label(http.tenant)),
                     ((unix_seconds() / step) + 1 - steps) * step, step);
  summary["until"] = ((unix_seconds() / step) + 1) * step;
  summary.update(about);
  return {std::move(summary)};
}

}  // namespace

void add_insight_routes(HttpServer& server, Journal& journal, const Json& about) {
  const auto add_file = [&](const char* path, const char* content, const char* type) {
    server.route(
        "GET", path, [=](const HttpRequest&) { return HttpResponse::text(content, type); }, true);
  };
  add_file("/", kPage, "text/html; charset=utf-8");
  add_file("/dashboard.css", kStyle, "text/css; charset=utf-8");
  add_file("/dashboard.js", kScript, "text/javascript; charset=utf-8");

  const auto add = [&](const char* path, HttpServer::Handler handler) {
    server.route("GET", path, std::move(handler));
  };
  using Asked = const HttpRequest&;
  add("/health", [](Asked) { return HttpResponse{{{"status", "ok"}}}; });
  add("/v1/cache/requests", [&](Asked http) { return list_records(journal.ledger(), http); });
  add("/v1/cache/requests.csv", [&](Asked http) { return export_records(journal.ledger(), http); });
  add("/v1/cache/requests/*", [&](Asked http) { return find_record(journal, http); });
  add("/v1/cache/summary",
      [&journal, about](Asked http) { return summarize(journal.ledger(), about, http); });
}

}  // namespace reprise
