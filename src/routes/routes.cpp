#include "routes/routes.h"

#include <fmt/chrono.h>

#include "http/request_body.h"
#include "protocol/anthropic_reply.h"
#include "protocol/llama_server.h"
#include "protocol/openai_reply.h"
#include "routes/cache_tree.h"
#include "routes/generate.h"
#include "routes/handles.h"
#include "routes/responses.h"
#include "routes/telemetry_routes.h"
#include "routes/tokens.h"

namespace reprise {
namespace {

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

// What llama-server's clients ask before they start.
Json properties(const ServedModel& served) {
  const Sampling& sampling = served.defaults.sampling;
  const std::optional<size_t>& limit = served.defaults.max_tokens;
  const Model& model = served.model;
  const Json params = {{"temperature", sampling.temperature},
                       {"top_k", sampling.top_k},
                       {"top_p", sampling.top_p},
                       {"min_p", sampling.min_p},
                       {"repeat_penalty", sampling.repetition_penalty},
                       {"presence_penalty", sampling.presence_penalty},
                       {"frequency_penalty", sampling.frequency_penalty},
                       {"n_predict", limit ? Json(*limit) : Json(-1)}};
  return {
      {"default_generation_settings", {{"params", params}, {"n_ctx", served.runtime.context()}}},
      {"total_slots", served.runtime.slots()},
      {"model_alias", served.name},
      {"model_path", model.file.path().filename().string()},
      {"modalities", {{"vision", false}, {"audio", false}}},
      {"chat_template", model.chat_template ? model.chat_template->source() : ""},
      {"bos_token", model.tokenizer.start_spelling()},
      {"eos_token", model.tokenizer.end_spelling()}};
}

std::unique_ptr<ReplyWriter> writer_for(std::string_view path, const Request& request,
                                        const ReplyHead& head) {
  if (path == kMessagesPath) return anthropic::make_writer(head);
  if (path == kChatPath || path == kCompletionsPath) return openai::make_writer(request, head);
  return llama_server::make_writer(head);
}

}  // namespace

void add_model_routes(HttpServer& server, ServedModel& served, Eraser& eraser) {
  for (const char* path :
       {kChatPath, kCompletionsPath, kMessagesPath, kLlamaCompletionPath, kInfillPath}) {
    server.route("POST", path, [&served](const HttpRequest& http) {
      Json body = request_body(http);
      const auto request =
          std::make_shared<Request>(read_request(served, http.path, http.tenant, body));
      return generate(served, http, body, body_to_record(served, body), request,
                      writer_for(http.path, *request, reply_head(served, http)));
    });
  }
  for (const auto& [path, route] : {std::pair{kMessagesPath, "/v1/messages/count_tokens"},
                                    {kChatPath, "/v1/chat/completions/input_tokens"}}) {
    server.route("POST", route, [&served, path](const HttpRequest& http) {
      Json body = request_body(http);
      const Request request = read_request(served, path, http.tenant, body);
      return HttpResponse{{{"input_tokens", count_tokens(served, http, request)}}};
    });
  }
  add_token_routes(server, served);
  server.route("GET", "/props",
               [&served](const HttpRequest&) { return HttpResponse{properties(served)}; });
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
