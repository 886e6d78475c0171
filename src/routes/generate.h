// What the routes that run a model share.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "chat/request.h"
#include "http/server.h"
#include "protocol/reply_writer.h"
#include "serving/generation.h"
#include "serving/model_registry.h"

namespace reprise {

constexpr const char* kChatPath = "/v1/chat/completions";
constexpr const char* kCompletionsPath = "/v1/completions";
constexpr const char* kMessagesPath = "/v1/messages";
constexpr const char* kLlamaCompletionPath = "/completion";
constexpr const char* kInfillPath = "/infill";

/// A route's handler that gets the request's JSON, and the chat model that it or the query names.
/// That model stays loaded until the reply has ended.
HttpServer::Handler with_model(
    ModelRegistry& models,
    std::function<HttpResponse(ServedModel& served, const HttpRequest& http, Json& body)> handler);

/// Reads a body that was sent to the route at `path`. Throws RequestError.
Request read_request(ServedModel& served, std::string_view path, const std::string& tenant,
                     Json& body);

ReplyHead reply_head(const ServedModel& served, const HttpRequest& http);

RequestOrigin origin_of(const HttpRequest& http);

/// A body as `--record` keeps it, or nothing without that flag.
std::string body_to_record(const ServedModel& served, const Json& body);

/// Answers a request that was read from `body`, whole or as a stream, from the semantic cache or
/// the model. `recorded` comes from `body_to_record`. Throws RequestError.
HttpResponse generate(ServedModel& served, const HttpRequest& http, const Json& body,
                      const std::string& recorded, const std::shared_ptr<Request>& request,
                      const std::shared_ptr<ReplyWriter>& writer);

/// The length of a conversation's prompt.
size_t count_tokens(ServedModel& served, const HttpRequest& http, const Request& request);

}  // namespace reprise
