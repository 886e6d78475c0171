#include "http/request_body.h"

#include <utility>

#include "base/text.h"
#include "base/url.h"
#include "protocol/api.h"
#include "protocol/field.h"

namespace reprise {

Json& LazyBody::json() {
  if (parsed.is_null()) parsed = parse_body(text);
  return parsed;
}

void add_header_fields(const Headers& headers, Json& body) {
  const auto add = [&](const char* header, const char* key, Json value) {
    if (!member(body, key).is_null() && body[key] != value)
      throw RequestError(Fault::kInvalid, key, "'{}' differs from the header {}", key, header);
    body[key] = std::move(value);
  };
  if (const std::string salt = header_value(headers, kSaltHeader); !salt.empty()) {
    if (!is_utf8(percent_decode(salt)))
      throw RequestError(Fault::kInvalid, "cache_salt", "the header {} is not UTF-8", kSaltHeader);
    add(kSaltHeader, "cache_salt", percent_decode(salt));
  }
  if (const std::string text = header_value(headers, kFieldHeader); !text.empty()) {
    Json field;
    try {
      field = parse_json(percent_decode(text));
    } catch (const Error& error) {
      throw RequestError(Fault::kInvalid, "reprise", "the header {} is not JSON: {}", kFieldHeader,
                         error.what());
    }
    add(kFieldHeader, "reprise", std::move(field));
  }
}

Json request_body(const HttpRequest& http) {
  Json body = parse_body(http.body);
  add_header_fields(http.headers, body);
  return body;
}

std::string client_name(const HttpRequest& http) {
  return client_name(header_value(http.headers, "user-agent"));
}

}  // namespace reprise
