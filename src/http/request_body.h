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

/// A request's JSON, with what those headers add. Throws RequestError.
Json request_body(const HttpRequest& http);

/// The start of its `User-Agent`.
std::string client_name(const HttpRequest& http);

}  // namespace reprise
