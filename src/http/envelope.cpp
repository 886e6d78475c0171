#include "http/envelope.h"

#include <algorithm>
#include <utility>

#include "base/size.h"
#include "base/text.h"
#include "base/url.h"
#include "protocol/api.h"
#include "protocol/field.h"

namespace reprise {
namespace {

bool any_worker_answers(const HttpRequest& http) {
  if (http.path.starts_with("/v1/cache/")) return false;
  if (http.method == "GET" || http.method == "PATCH") return http.path.starts_with("/v1/");
  return http.method == "POST" || http.method == "DELETE";
}

// A conversation's text must start with that of its last request, and markers move between them.
void append_routing_text(const Json& value, std::string& text) {
  if (value.is_string()) {
    (text += value.get_ref<const std::string&>()) += ' ';
  } else if (value.is_number()) {
    (text += dump_json(value)) += ' ';
  } else if (value.is_array()) {
    for (const Json& item : value) append_routing_text(item, text);
  } else if (value.is_object()) {
    for (const char* key : {"system", "instructions", "messages", "input", "prompt", "content",
                            "text", "arguments", "output"})
      append_routing_text(member(value, key), text);
  }
}

}  // namespace

std::optional<std::string> envelope_for(const HttpRequest& http, LazyBody& body) {
  if (!any_worker_answers(http)) return std::nullopt;
  try {
    if (!body.text.empty()) body.json();
  } catch (const RequestError&) {
    // A worker gives the reason, if a JSON string can hold the body.
    if (!is_utf8(body.text)) throw;
  }
  const Json& fields = body.parsed;
  std::string text;
  append_routing_text(fields, text);
  Json envelope = {{"model", model_of("", fields)},
                   {"stream", member(fields, "stream") == true},
                   {"prompt", std::move(text)}};
  envelope["reprise"]["request"] = {
      {"method", http.method}, {"target", http.target}, {"body", body.text}};
  return dump_json(envelope);
}

void mark_as_envelope(Headers& headers) {
  set_header(headers, kEnvelopeHeader, "1");
  set_header(headers, "content-type", "application/json");
  // A client may send a placeholder beside its key, and a worker tries two.
  for (const char* name : {"x-api-key", kGatewayKeyHeader}) {
    const std::string key = header_value(headers, name);
    remove_header(headers, name);
    if (key.empty()) continue;
    if (header_value(headers, "authorization").empty()) {
      set_header(headers, "authorization", "Bearer " + key);
    } else if (header_value(headers, "x-api-key").empty()) {
      set_header(headers, "x-api-key", key);
    }
  }
  for (const auto& [name, alias] : kAliasedHeaders) {
    if (const std::string value = header_value(headers, name); !value.empty())
      set_header(headers, alias, value);
  }
}

bool has_envelope(const HttpRequest& http) {
  return !header_value(http.headers, kEnvelopeHeader).empty();
}

void open_envelope(HttpRequest& http) {
  // A public route lets a caller in with no key, and an envelope must not lead on from there.
  if (http.method != "POST" || http.path != kEnvelopeRoute) {
    throw RequestError(Fault::kInvalid, "", "the header {} goes only with POST {}", kEnvelopeHeader,
                       kEnvelopeRoute);
  }
  const Json envelope = parse_body(http.body);
  const Field request = Field(envelope)["reprise"]["request"];
  // A gateway writes these two into a request line of its own.
  const std::string& method = request["method"].text();
  if (method != "POST" && method != "GET" && method != "PATCH" && method != "DELETE")
    request["method"].expected("POST, GET, PATCH or DELETE");
  const std::string& target = request["target"].text();
  if (std::ranges::any_of(target, [](unsigned char c) { return c <= ' ' || c == '#'; }))
    request["target"].expected("a percent-encoded path");
  const std::string& body = request["body"].text();
  if (body.size() > kMaxBodyBytes) {
    request["body"].refuse(
        fmt::format("is larger than the limit of {}", format_size(kMaxBodyBytes)),
        Fault::kTooLarge);
  }
  http.method = method;
  http.target = target;
  http.path = percent_decode(std::string_view(target).substr(0, target.find('?')));
  http.body = body;
}

}  // namespace reprise
