#include "routes/telemetry_routes.h"

#include <charconv>
#include <map>
#include <utility>

#include "base/text.h"
#include "http/sender.h"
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

std::string parameter(const HttpRequest& http, const char* name, const char* fallback = "") {
  const auto found = http.query.find(name);
  return found == http.query.end() ? fallback : found->second;
}

int64_t number_parameter(const HttpRequest& http, const char* name, int64_t fallback,
                         int64_t most) {
  const std::string text = parameter(http, name);
  int64_t value = fallback;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (!text.empty() &&
      (error != std::errc() || end != text.data() + text.size() || value < 1 || value > most))
    throw RequestError(Fault::kInvalid, name, "'{}' must be a whole number from 1 to {}", name,
                       most);
  return value;
}

insight::Ledger::Filter read_filter(const HttpRequest& http) {
  constexpr int64_t kDefaultRows = 100;
  constexpr int64_t kMostRows = 1000;
  insight::Ledger::Filter filter{
      number_parameter(http, "before", INT64_MAX, INT64_MAX),
      static_cast<size_t>(number_parameter(http, "limit", kDefaultRows, kMostRows)),
      parameter(http, "reason")};
  if (!filter.reason.empty() && filter.reason != "any" &&
      std::ranges::count(kReasonNames, filter.reason) == 0)
    throw RequestError(Fault::kInvalid, "reason", "'reason' must be that of a miss, or any");
  return filter;
}

// Who asks for records. A record that another key has sent is shown without its excerpts.
class Reader {
 public:
  Reader(const HttpRequest& http, const std::string& operator_key)
      : sender_(sender_of(http)),
        is_operator_(!operator_key.empty() && sender_ == sender_with_key(operator_key)) {}

  // Returns whether any excerpt was taken out.
  bool withhold(insight::Record& record) const {
    return !record.sender.empty() && record.sender != sender_ && !is_operator_ &&
           remove_excerpts(record);
  }

  Json json(insight::Record record) const {
    const bool is_withheld = withhold(record);
    Json fields = record_json(record);
    if (is_withheld) fields["excerpts_withheld"] = true;
    return fields;
  }

 private:
  std::string sender_;
  bool is_operator_;
};

HttpResponse list_records(Telemetry& telemetry, const HttpRequest& http, const Reader& reader) {
  const insight::Ledger::Page page =
      telemetry.ledger().list(insight::tenant_label(http.tenant), read_filter(http));
  Json data = Json::array();
  for (const insight::Record& record : page.records) data.push_back(reader.json(record));
  return {{{"object", "list"},
           {"data", std::move(data)},
           {"before", page.before ? Json(*page.before) : Json()}}};
}

HttpResponse export_records(Telemetry& telemetry, const HttpRequest& http, const Reader& reader) {
  const auto write = [&ledger = telemetry.ledger(), reader,
                      tenant = insight::tenant_label(http.tenant),
                      first = read_filter(http)](const HttpResponse::Send& send) {
    insight::Ledger::Filter filter = first;
    filter.most = 1000;
    // With a byte order mark, spreadsheets read it as UTF-8.
    for (std::string lines = "\xEF\xBB\xBF" + insight::csv_header();; lines.clear()) {
      insight::Ledger::Page page = ledger.list(tenant, filter);
      for (insight::Record& record : page.records) {
        reader.withhold(record);
        lines += csv_line(record);
      }
      if (!send(lines) || !page.before) return;
      filter.before = *page.before;
    }
  };
  return {{}, write, "text/csv; charset=utf-8"};
}

HttpResponse find_record(Telemetry& telemetry, const HttpRequest& http, const Reader& reader) {
  const std::string id = record_id(http.path.substr(kOneRecord.size()));
  if (auto own = telemetry.ledger().find(insight::tenant_label(http.tenant), id))
    return {reader.json(std::move(*own))};
  std::optional<Json> record = telemetry.find_shared(http.tenant, id);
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
  Json summary = ledger.summary(
      http.is_admin ? std::nullopt : std::optional(insight::tenant_label(http.tenant)),
      ((unix_seconds() / step) + 1 - steps) * step, step);
  summary["until"] = ((unix_seconds() / step) + 1) * step;
  summary.update(about);
  return {std::move(summary)};
}

}  // namespace

void add_telemetry_routes(HttpServer& server, Telemetry& telemetry, const Json& about,
                          const std::string& operator_key) {
  const auto add_file = [&](const char* path, const char* content, const char* type) {
    server.route(
        "GET", path, [=](const HttpRequest&) { return HttpResponse::text(content, type); }, true);
  };
  add_file("/", kPage, "text/html; charset=utf-8");
  add_file("/dashboard.css", kStyle, "text/css; charset=utf-8");
  add_file("/dashboard.js", kScript, "text/javascript; charset=utf-8");

  const auto add = [&](const char* path, auto handler) {
    server.route("GET", path, [&telemetry, operator_key, handler](const HttpRequest& http) {
      return handler(telemetry, http, Reader(http, operator_key));
    });
  };
  add("/v1/cache/requests", list_records);
  add("/v1/cache/requests.csv", export_records);
  add("/v1/cache/requests/*", find_record);
  server.route("GET", "/v1/cache/summary", [&telemetry, about](const HttpRequest& http) {
    HttpResponse response = summarize(telemetry.ledger(), about, http);
    response.body["prefills"] = telemetry.prefills().list(http.tenant);
    return response;
  });
}

std::string request_metrics(Telemetry& telemetry, const HttpRequest& http) {
  return telemetry.metrics().text(http.is_admin ? std::nullopt : std::optional(http.tenant));
}

}  // namespace reprise
