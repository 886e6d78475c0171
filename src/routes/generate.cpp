#include "routes/generate.h"

#include <chrono>
#include <utility>

#include "http/request_body.h"
#include "protocol/anthropic_request.h"
#include "protocol/llama_server.h"
#include "protocol/openai_request.h"
#include "routes/handles.h"
#include "routes/responses.h"
#include "serving/local_request.h"

namespace reprise {
namespace {

void stream_replies(LocalRequest& running, ReplyWriter& writer, bool shows_progress,
                    const SemanticCache::StoreReply& store,
                    const std::function<bool()>& client_gone, const HttpResponse::Send& send) {
  constexpr std::chrono::seconds kLongestSilence{2};
  constexpr size_t kBatchBytes = size_t{1} << 20U;
  Clock::time_point last_sent = Clock::now();
  std::optional<size_t> processed;
  const auto deliver = [&](const std::vector<Delta>& deltas) {
    std::string events;
    if (const auto progress = shows_progress ? running.progress() : std::nullopt;
        progress && std::exchange(processed, progress->processed) != progress->processed)
      events = writer.stream_progress(*progress);
    for (const Delta& delta : deltas) {
      // A slow client finds many deltas waiting.
      if (events.size() > kBatchBytes && !send(std::exchange(events, {}))) return false;
      events += writer.stream_delta(delta, running.usage());
    }
    if (events.empty() && Clock::now() - last_sent >= kLongestSilence)
      events = writer.keep_alive(running.started() ? std::optional(running.usage()) : std::nullopt);
    if (!events.empty()) last_sent = Clock::now();
    return send(events);
  };
  try {
    if (!running.run(deliver, client_gone)) return;
    const std::string end = writer.stream_end(running.usage());
    if (store) store(running.replies().front(), running.usage());
    send(end);
  } catch (const RequestError& error) {
    send(writer.stream_error(error));
  }
}

Request read_raw_request(const ServedModel& served, std::string_view path, const Json& body) {
  Request request = path == kCompletionsPath
                        ? openai::read_completion_request(body, served.defaults)
                        : llama_server::read_request(body, path == kInfillPath, served.defaults);
  if (!request.infill) return request;
  for (Prompt& prompt : request.prompts) {
    const auto* prefix = std::get_if<std::string>(&prompt);
    if (prefix == nullptr)
      throw RequestError(Fault::kInvalid, "prompt", "with a 'suffix', 'prompt' must be text");
    prompt = served.prompts.infill_prompt(*prefix, *request.infill);
  }
  return request;
}

HttpResponse with_left_out(HttpResponse response, const Request& request) {
  if (const Conversation* given = request.conversation(); given && !given->left_out.empty())
    set_header(response.headers, "x-reprise-left-out", given->brief_left_out());
  return response;
}

// The stream is destroyed first.
struct LeasedStream {
  ModelRegistry::Lease lease;
  std::function<void(const HttpResponse::Send&)> stream;

  void operator()(const HttpResponse::Send& send) const { stream(send); }
};

// /tokenize and /apply-template may have a whole request as `body`.
std::string model_named(const HttpRequest& http, const Json& json) {
  const Field body(member(json, "body").is_object() ? json.at("body") : json);
  if (body["model"]) return body["model"].text();
  const auto given = http.query.find("model");
  return given == http.query.end() ? "" : given->second;
}

}  // namespace

HttpServer::Handler with_model(
    ModelRegistry& models,
    std::function<HttpResponse(ServedModel&, const HttpRequest&, Json&)> handler) {
  return [&models, handler = std::move(handler)](const HttpRequest& http) {
    Json body = http.method == "GET" || http.method == "HEAD" ? Json::object() : request_body(http);
    ModelRegistry::Lease lease =
        models.acquire(model_named(http, body), ModelKind::kChat, http.client_gone);
    HttpResponse response = handler(*lease->chat, http, body);
    if (response.stream)
      response.stream = LeasedStream{std::move(lease), std::move(response.stream)};
    return response;
  };
}

Request read_request(ServedModel& served, std::string_view path, const std::string& tenant,
                     Json& body) {
  if (path == "/v1/responses") return read_responses_request(served, tenant, body);
  if (path == kCompletionsPath || path == kLlamaCompletionPath || path == kInfillPath)
    return read_raw_request(served, path, body);
  if (path != kChatPath && path != kMessagesPath)
    throw RequestError(Fault::kInvalid, "path", "'path' must be that of a request for a reply");
  Request request = path == kChatPath ? openai::read_chat_request(body, served.defaults)
                                      : anthropic::read_request(body, served.defaults);
  expand_handle(served, tenant, request);
  return request;
}

ReplyHead reply_head(const ServedModel& served, const HttpRequest& http) {
  return {http.id, served.name, unix_seconds()};
}

RequestOrigin origin_of(const HttpRequest& http) {
  return {http.id, http.tenant, client_name(http), http.received};
}

// Any name gets this one model, and `explain` would take a change of name for a miss.
std::string body_to_record(const ServedModel& served, const Json& body) {
  if (!served.services.recorder.is_on()) return "";
  Json renamed = body;
  renamed["model"] = served.name;
  return dump_json(renamed);
}

HttpResponse generate(ServedModel& served, const HttpRequest& http, const Json& body,
                      const std::string& recorded, const std::shared_ptr<Request>& request,
                      const std::shared_ptr<ReplyWriter>& writer) {
  Services& services = served.services;
  const auto run_model = [&](const SemanticCache::StoreReply& store) -> HttpResponse {
    const auto running = std::make_shared<LocalRequest>(served, request, origin_of(http));
    running->check_images();
    services.recorder.add(unix_milliseconds(), http.path, recorded);
    if (request->stream) {
      return {.stream = [running, writer, store, shows_progress = request->stream_progress,
                         gone = http.client_gone](const HttpResponse::Send& send) {
        stream_replies(*running, *writer, shows_progress, store, gone, send);
      }};
    }
    running->wait(http.client_gone);
    Json whole = writer->whole(running->replies(), running->usage());
    if (store) store(running->replies().front(), running->usage());
    return {std::move(whole)};
  };
  const std::optional<Api> api = api_of(http.path);
  if (!services.semantic_cache || !api) return with_left_out(run_model(nullptr), *request);
  const SemanticCache::Result cached = services.semantic_cache->look_up(
      http, *api, request->handle ? Question{"turns"} : read_question(*api, body),
      {http.tenant, served.name, served.identity + services.composer.digest()});
  HttpResponse response = cached.hit
                              ? write_reply(*writer, request->stream, *cached.hit, cached.usage)
                              : run_model(cached.store);
  set_header(response.headers, SemanticCache::kHeader, cached.verdict);
  return with_left_out(std::move(response), *request);
}

size_t count_tokens(ServedModel& served, const HttpRequest& http, const Request& request) {
  return served.prompts.count(std::get<Conversation>(first_prompt(served, http.tenant, request)),
                              cache_namespace_of(http.tenant, request.cache_salt));
}

}  // namespace reprise
