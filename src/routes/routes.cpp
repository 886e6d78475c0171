#include "routes/routes.h"

#include <fmt/chrono.h>

#include <functional>

#include "http/request_body.h"
#include "protocol/anthropic_reply.h"
#include "protocol/anthropic_request.h"
#include "protocol/field_rules.h"
#include "protocol/openai_reply.h"
#include "protocol/openai_request.h"
#include "routes/cache_tree.h"
#include "routes/generate.h"
#include "routes/handles.h"
#include "routes/responses.h"
#include "routes/telemetry_routes.h"
#include "serving/local_request.h"

namespace reprise {
namespace {

constexpr const char* kChat = "/v1/chat/completions";
constexpr const char* kCompletions = "/v1/completions";
constexpr const char* kMessages = "/v1/messages";

// A model has the fields of both OpenAI's API and Anthropic's.
void add_models(HttpServer& server, const ServedModel& served) {
  const auto add = [&](const char* path, const Json& body) {
    server.route("GET", path, [body](const HttpRequest&) { return HttpResponse{body}; });
  };
  const int64_t now = unix_seconds();
  const Json model = {{"id", served.name},
                      {"object", "model"},
                      {"created", now},
                      {"owned_by", "reprise"},
                      {"max_model_len", served.runtime.context()},
                      {"type", "model"},
                      {"display_name", served.name},
                      {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(now))},
                      {"lifecycle", "active"},
                      {"max_input_tokens", served.runtime.context() - 1}};
  add("/v1/models", {{"object", "list"}, {"data", Json::array({model})}, {"has_more", false}});
  add("/v1/models/*", model);
}

Request read_request(ServedModel& served, std::string_view path, const std::string& tenant,
                     Json& body) {
  if (path == "/v1/responses") return read_responses_request(served, tenant, body);
  const Sampling& defaults = served.model.sampling;
  if (path == kCompletions) return openai::read_completion_request(body, defaults);
  if (path != kChat && path != kMessages)
    throw RequestError(Fault::kInvalid, "path", "'path' must be that of a request for a reply");
  Request request = path == kChat ? openai::read_chat_request(body, defaults)
                                  : anthropic::read_request(body, defaults);
  expand_handle(served, tenant, request);
  return request;
}

// `prompt` and `messages` are vLLM's spellings, and `content` is llama-server's.
HttpResponse tokenize(ServedModel& served, const HttpRequest& http) {
  const size_t context = served.runtime.context();
  const Json json = request_body(http);
  const Field body(json);
  check_fields("tokenize", json);
  Tokens tokens;
  if (body["messages"] || body["path"]) {
    const std::string path = body["path"] ? body["path"].text() : kChat;
    Json inner = body["path"] ? body["body"].object() : json;
    const Request request =
        read_request(served, path.substr(0, path.find('?')), http.tenant, inner);
    tokens = served.prompts
                 .build(first_prompt(served, http.tenant, request),
                        cache_namespace_of(http.tenant, request.cache_salt))
                 .tokens;
  } else {
    const Field text = body[body["content"] ? "content" : "prompt"];
    const Field add_start = body[body["content"] ? "add_special" : "add_special_tokens"];
    if (text.text().size() > max_text_bytes(context)) {
      text.refuse(fmt::format("is longer than {} bytes", max_text_bytes(context)),
                  Fault::kTooLarge);
    }
    tokens = served.model.tokenizer.encode(
        text.text(), {.add_start = add_start ? add_start.flag() : !body["content"]});
  }
  return {{{"count", tokens.size()}, {"max_model_len", context}, {"tokens", tokens}}};
}

}  // namespace

void add_model_routes(HttpServer& server, ServedModel& served, Eraser& eraser) {
  for (const char* path : {kChat, kCompletions, kMessages}) {
    server.route("POST", path, [&served](const HttpRequest& http) {
      Json body = request_body(http);
      const auto request =
          std::make_shared<Request>(read_request(served, http.path, http.tenant, body));
      const ReplyHead head = reply_head(served, http);
      return generate(served, http, body, body_to_record(served, body), request,
                      http.path == kMessages ? anthropic::make_writer(head)
                                             : openai::make_writer(*request, head));
    });
  }
  server.route("POST", "/v1/messages/count_tokens", [&served](const HttpRequest& http) {
    Json body = request_body(http);
    const Request request = read_request(served, kMessages, http.tenant, body);
    return HttpResponse{{{"input_tokens", count_tokens(served, http, request)}}};
  });
  server.route("POST", "/tokenize", std::bind_front(tokenize, std::ref(served)));
  server.route("GET", "/v1/cache/tree", [&served, &eraser](const HttpRequest& http) {
    served.services.store.catch_up();
    eraser.erase_deleted();
    return HttpResponse{cache_tree(served, http.tenant)};
  });
  add_response_routes(server, served, eraser);
  add_handle_routes(server, served, eraser);
  if (auto& cache = served.services.semantic_cache) cache->add_routes(server, &HttpRequest::tenant);
  add_models(server, served);
  server.route("GET", "/health", [&served](const HttpRequest&) {
    if (const auto failure = served.runtime.failure())
      throw RequestError(Fault::kUnavailable, "", "{}", *failure);
    return HttpResponse{{{"status", "ok"}}};
  });
  add_telemetry_routes(server, served.services.telemetry, {{"model", served.name}});
}

}  // namespace reprise
