#pragma once

#include <memory>

#include "chat/request.h"
#include "http/server.h"
#include "protocol/reply_writer.h"
#include "serving/local_model.h"

namespace reprise {

ReplyHead reply_head(const LocalModel& local, const HttpRequest& http);

/// Answers a request that was read from `body`, whole or as a stream. Throws RequestError.
HttpResponse answer(LocalModel& local, const HttpRequest& http, const Json& body,
                    const std::shared_ptr<Request>& request,
                    const std::shared_ptr<ReplyWriter>& writer);

/// The length of a conversation's prompt.
size_t count_tokens(LocalModel& local, const HttpRequest& http, const Request& request);

}  // namespace reprise
