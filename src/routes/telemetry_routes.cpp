#include "routes/telemetry_routes.h"

#include <charconv>
#include <map>
#include <utility>

#include "base/text.h"
#include "dashboard/page.h"
#include "http/sender.h"
#include "protocol/api.h"

namespace reprise {
namespace {

constexpr std::string_view kOneRecord = "/v1/cache/requests/";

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

size_t limit_of(const HttpRequest& http, int64_t usual) {
  constexpr int64_t kMostRows = 1000;
  return static_cast<size_t>(number_parameter(http, "limit", usual, kMostRows));
}

std::optional<int64_t> cursor_of(const HttpRequest& http) {
  const int64_t before = number_parameter(http, "before", 0, INT64_MAX);
  return before > 0 ? std::optional(before) : std::nullopt;
}

// Whole steps of seconds, of which the last is under way.
struct Range {
  explicit Range(const std::string& name) {
    static const std::map<std::string, std::pair<int64_t, int64_t>> ranges{{"hour", {60, 60}},
                                                                           {"day", {1800, 48}},
                                                                           {"week", {10'800, 56}},
                                                                           {"month", {86'400, 30}},
                                                                           {"year", {604'800, 53}}};
    const auto range = ranges.find(name);
    if (range == ranges.end())
      throw RequestError(Fault::kInvalid, "range",
                         "'range' must be hour, day, week, month or year");
    step = range->second.first;
    until = ((unix_seconds() / step) + 1) * step;
    since = until - (range->second.second * step);
  }

  int64_t step;
  int64_t since;
  int64_t until;
};

// Who asks for records. A record that another key has sent is shown without its excerpts.
class Reader {
 public:
  Reader(const HttpRequest& http, const std::string& operator_key)
      : sender_(sender_of(http)),
        is_operator_(!operator_key.empty() && sender_ == sender_with_key(operator_key)) {}

  insight::Ledger::Filter filter(const HttpRequest& http) const {
    constexpr size_t kLongestSearch = 200;
    const std::string range = parameter(http, "range");
    insight::Ledger::Filter filter{.since = range.empty() ? 0 : Range(range).since,
                                   .reason = parameter(http, "reason"),
                                   .model = parameter(http, "model"),
                                   .client = parameter(http, "client"),
                                   .outcome = parameter(http, "outcome"),
                                   .conversation = parameter(http, "conversation"),
                                   .parent = parameter(http, "parent"),
                                   .search = std::string(trim(parameter(http, "search"))),
                                   .sender = is_operator_ ? std::nullopt : std::optional(sender_)};
    if (!filter.reason.empty() && filter.reason != "any" &&
        std::ranges::count(kReasonNames, filter.reason) == 0)
      throw RequestError(Fault::kInvalid, "reason", "'reason' must be that of a miss, or any");
    if (!filter.outcome.empty() && std::ranges::count(insight::kOutcomes, filter.outcome) == 0)
      throw RequestError(Fault::kInvalid, "outcome",
                         "'outcome' must be stop, length, cancelled or failed");
    if (filter.search.size() > kLongestSearch)
      throw RequestError(Fault::kInvalid, "search", "'search' may have {} bytes", kLongestSearch);
    return filter;
  }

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
      telemetry.ledger().list(insight::tenant_label(http.tenant), reader.filter(http),
                              limit_of(http, 100), cursor_of(http));
  Json data = Json::array();
  Json titles = Json::object();
  for (const insight::Record& record : page.records) {
    data.push_back(reader.json(record));
    if (titles.contains(record.conversation)) continue;
    std::optional<insight::Record> first =
        telemetry.ledger().find(insight::tenant_label(http.tenant), record.conversation);
    titles[record.conversation] = first ? reader.json(std::move(*first)).at("title") : Json();
  }
  return {{{"object", "list"},
           {"data", std::move(data)},
           {"titles", std::move(titles)},
           {"before", page.before ? Json(*page.before) : Json()}}};
}

HttpResponse export_records(Telemetry& telemetry, const HttpRequest& http, const Reader& reader) {
  const auto write = [&ledger = telemetry.ledger(), reader,
                      tenant = insight::tenant_label(http.tenant), filter = reader.filter(http),
                      first = cursor_of(http)](const HttpResponse::Send& send) {
    std::optional<int64_t> before = first;
    // With a byte order mark, spreadsheets read it as UTF-8.
    for (std::string lines = "\xEF\xBB\xBF" + insight::csv_header();; lines.clear()) {
      insight::Ledger::Page page = ledger.list(tenant, filter, 4096, before);
      for (insight::Record& record : page.records) {
        reader.withhold(record);
        lines += csv_line(record);
      }
      if (!send(lines) || !page.before) return;
      before = page.before;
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

HttpResponse list_conversations(Telemetry& telemetry, const HttpRequest& http,
                                const Reader& reader) {
  return {{{"object", "list"},
           {"data", telemetry.ledger().conversations(insight::tenant_label(http.tenant),
                                                     reader.filter(http), limit_of(http, 20))}}};
}

std::string tenant_name(const Telemetry& telemetry, const std::string& label) {
  const std::map<std::string, std::string>& names = telemetry.options().tenant_names;
  if (const auto known = names.find(label); known != names.end()) return known->second;
  if (label.starts_with("key ")) return "a former " + label;
  if (label.starts_with("name ")) return label.substr(label.find(' ') + 1);
  return label.empty() ? "no key" : "--admin-key";
}

HttpResponse summarize(Telemetry& telemetry, const HttpRequest& http, const Reader& reader) {
  const Range range(parameter(http, "range", "hour"));
  insight::Ledger::Filter filter = reader.filter(http);
  filter.since = range.since;
  Json summary = telemetry.ledger().summary(insight::tenant_label(http.tenant), filter, range.step,
                                            http.is_admin);
  summary["until"] = range.until;
  if (telemetry.options().is_gateway) summary["gateway"] = true;
  if (http.is_admin) {
    for (Json& tenant : summary["tenants"])
      tenant["name"] = tenant_name(telemetry, tenant["tenant"]);
  }
  return {std::move(summary)};
}

}  // namespace

void add_telemetry_routes(HttpServer& server, Telemetry& telemetry,
                          const DashboardOptions& options) {
  for (const dashboard::File& file : dashboard::served_files()) {
    server.route(
        "GET", file.path,
        [=](const HttpRequest&) { return HttpResponse::text(file.text, file.type); }, true);
  }
  const auto add = [&](const char* path, auto handler) {
    server.route(
        "GET", path,
        [&telemetry, key = options.operator_key, handle = std::move(handler)](
            const HttpRequest& http) { return handle(telemetry, http, Reader(http, key)); });
  };
  add("/v1/cache/requests", list_records);
  add("/v1/cache/requests.csv", export_records);
  add("/v1/cache/requests/*", find_record);
  add("/v1/cache/conversations", list_conversations);
  add("/v1/cache/summary", [title = options.title](auto&&... arguments) {
    HttpResponse response = summarize(arguments...);
    response.body["model"] = title;
    return response;
  });
  server.route("GET", "/v1/cache/live",
               [&telemetry, tiers = options.tiers](const HttpRequest& http) {
                 Json live = telemetry.running().list(http.tenant);
                 live["tiers"] = tiers();
                 return HttpResponse{std::move(live)};
               });
}

std::string request_metrics(Telemetry& telemetry, const HttpRequest& http) {
  return telemetry.metrics().text(http.is_admin ? std::nullopt : std::optional(http.tenant));
}

}  // namespace reprise
