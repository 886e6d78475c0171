// An entry of an HTTP Archive, as browsers and proxies save it.
#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "logs/formats.h"
#include "protocol/field.h"

namespace reprise::logs {
namespace {

std::string text_of(const Json& content) {
  const std::string& text = string_in(member(content, "text"));
  return member(content, "encoding") == "base64" ? from_base64(text) : text;
}

}  // namespace

std::optional<Reading> read_har(Json& record) {
  const Json& request = member(record, "request");
  if (!request.contains("method") ||
      !(record.contains("startedDateTime") || request.contains("postData")))
    return std::nullopt;
  const std::string& url = string_in(member(request, "url"));
  if (member(request, "method") != "POST" || !api_of(url)) return Reading();
  const std::string text = text_of(member(request, "postData"));
  if (text.empty()) throw Error("its request was saved without a body");
  Json body = json_or_null(text);
  if (path_for(body).empty()) return Reading();  // Any site may have a path like /messages.

  Entry entry{.time = logged_time(member(record, "startedDateTime"))};
  entry.set_request(url, std::move(body));
  for (const Json& header : member(request, "headers")) {
    if (lowercase(string_in(member(header, "name"))) == "user-agent")
      entry.client = client_name(string_in(member(header, "value")));
  }
  const Json& response = member(record, "response");
  entry.set_response(text_of(member(response, "content")));
  const std::optional<size_t> status = token_count(member(response, "status"));
  if (status >= 400U) entry.outcome = "failed";
  if (status == 0U) entry.outcome = "cancelled";
  return Reading{std::move(entry)};
}

}  // namespace reprise::logs
