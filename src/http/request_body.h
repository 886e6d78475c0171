#pragma once

#include <string>

#include "base/json.h"
#include "http/server.h"

namespace reprise {

/// These stand for `cache_salt` and `reprise`, percent-encoded. SGLang's router drops those fields,
/// and passes on no header of another name.
constexpr const char* kSaltHeader = "x-request-id-cache-salt";
constexpr const char* kFieldHeader = "x-request-id-reprise";

/// Marks a `store: false` response that a gateway asks for on behalf of another. It repeats that
/// one's text, so its pages go with whatever its tenant deletes next.
constexpr const char* kOnBehalfHeader = "x-request-id-on-behalf";

/// A body on its way through a gateway. It is parsed only if a part needs its JSON, and then once.
struct LazyBody {
  /// Throws RequestError unless the text is a JSON object.
  Json& json();

  std::string text;
  /// Null until `json` is called. Whoever changes its meaning writes `text` anew, or resets this.
  Json parsed;
};

/// Adds the fields that `kSaltHeader` and `kFieldHeader` stand for. Throws RequestError.
void add_header_fields(const Headers& headers, Json& body);

/// A request's JSON with those fields. A route calls this once. Throws RequestError.
Json request_body(const HttpRequest& http);

/// The start of a request's `User-Agent`.
std::string client_name(const HttpRequest& http);

}  // namespace reprise
