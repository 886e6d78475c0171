#include "logs/formats.h"

namespace reprise::logs {

std::optional<Reading> read_plain(Json& record) {
  Entry entry;
  Json* holder = &record;
  Json body = embedded_json(member(record, "body").is_null() ? take_member(record, "request")
                                                             : take_member(record, "body"));
  Json request;
  if (body.contains("body")) {  // As HTTP has it: {"request": {"url", "body"}}.
    request = std::move(body);
    holder = &request;
    body = embedded_json(take_member(request, "body"));
  }
  if (body.is_object()) {
    entry.set_request(string_in(any_member(*holder, {"path", "url"})), std::move(body));
    entry.time = logged_time(any_member(record, {"time", "timestamp"}));
    const Json& response = member(record, "response");
    entry.set_response(response.contains("body") ? response.at("body") : response);
    if (!entry.time) entry.time = logged_time(any_member(response, {"created", "created_at"}));
  } else if (path_for(record).empty()) {
    return std::nullopt;
  }
  if (auto usage = read_reported_usage(record)) entry.reported = std::move(usage);
  if (entry.body.is_null()) {
    entry.time = logged_time(any_member(record, {"time", "timestamp"}));
    entry.set_response(take_member(record, "response"));
    entry.set_request("", std::move(record));
  }
  return Reading{std::move(entry)};
}

}  // namespace reprise::logs
