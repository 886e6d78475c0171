// What the answer cache needs of requests that are meant for a provider.
#pragma once

#include <string>

#include "http/server.h"
#include "protocol/question.h"
#include "protocol/reply_writer.h"

namespace reprise {

Question foreign_question(Api api, const Json& body);

/// What its path, query and headers may change in an answer.
std::string foreign_context(const HttpRequest& http);

/// A reply of one text, as the provider would have written it.
HttpResponse foreign_reply(Api api, const HttpRequest& http, const Json& body,
                           const ReplyHead& head, const Delta& reply, const Usage& usage);

}  // namespace reprise
