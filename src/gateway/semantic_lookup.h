// What the semantic cache needs to stand before a provider.
#pragma once

#include <string>

#include "chat/reply.h"
#include "http/server.h"
#include "protocol/question.h"

namespace reprise {

/// Throws RequestError if a header contradicts the body.
Question upstream_question(Api api, const HttpRequest& http, const Json& body);

/// What a request's path, query and headers may change in its answer.
std::string context_outside_body(const HttpRequest& http);

/// A cached reply of one text, as the provider would have written it.
HttpResponse cached_response(Api api, const HttpRequest& http, const Json& body, const Delta& reply,
                             const Usage& usage);

}  // namespace reprise
