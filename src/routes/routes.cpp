#include "routes/routes.h"

#include <fmt/chrono.h>

#include <functional>

#include "protocol/anthropic_reply.h"
#include "protocol/llama_server.h"
#include "protocol/openai_reply.h"
#include "routes/cache_tree.h"
#include "routes/embeddings.h"
#include "routes/generate.h"
#include "routes/handles.h"
#include "routes/responses.h"
#include "routes/telemetry_routes.h"
#include "routes/tokens.h"

namespace reprise {
namespace {

// A model has the fields of both OpenAI's API and Anthropic's.
Json model_json(const ModelRegistry::Listing& model, const std::string& name, int64_t created) {
  Json json = {{"id", name},
               {"object", "model"},
               {"created", created},
               {"owned_by", "reprise"},
               {"type", "model"},
               {"display_name", name},
               {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(created))},
               {"lifecycle", "active"},
               {"loaded", model.is_loaded}};
  if (model.context > 0)
    json.update({{"max_model_len", model.context}, {"max_input_tokens", model.context - 1}});
  return json;
}

void add_models(HttpServer& server, const ModelRegistry& models) {
  const int64_t now = unix_seconds();
  server.route("GET", "/v1/models", [&models, now](const HttpRequest&) {
    Json data = Json::array();
    for (const ModelRegistry::Listing& model : models.list()) {
      for (const std::string& name : model.names) data.push_back(model_json(model, name, now));
    }
    return HttpResponse{{{"object", "list"}, {"data", std::move(data)}, {"has_more", false}}};
  });
  server.route("GET", "/v1/models/*", [&models, now](const HttpRequest& http) {
    const ModelRegistry::Listing model = models.describe(http.path.substr(sizeof "/v1/models"));
    return HttpResponse{model_json(model, model.names.front(), now)};
  });
}

// What llama-server's clients ask before they start.
HttpResponse properties(ServedModel& served, const HttpRequest& /*http*/, const Json& /*body*/) {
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
      {{"default_generation_settings", {{"params", params}, {"n_ctx", served.runtime.context()}}},
       {"total_slots", served.runtime.slots()},
       {"model_alias", served.name},
       {"model_path", model.file.path().filename().string()},
       {"modalities", {{"vision", served.defaults.images.are_read}, {"audio", false}}},
       {"chat_template", model.chat_template ? model.chat_template->source() : ""},
       {"bos_token", model.tokenizer.start_spelling()},
       {"eos_token", model.tokenizer.end_spelling()}}};
}

std::unique_ptr<ReplyWriter> writer_for(std::string_view path, const Request& request,
                                        const ReplyHead& head) {
  if (path == kMessagesPath) return anthropic::make_writer(head);
  if (path == kChatPath || path == kCompletionsPath) return openai::make_writer(request, head);
  return llama_server::make_writer(head);
}

HttpResponse reply(ServedModel& served, const HttpRequest& http, Json& body) {
  const auto request =
      std::make_shared<Request>(read_request(served, http.path, http.tenant, body));
  return generate(served, http, body, body_to_record(served, body), request,
                  writer_for(http.path, *request, reply_head(served, http)));
}

HttpResponse count_input(const char* path, ServedModel& served, const HttpRequest& http,
                         Json& body) {
  const Request request = read_request(served, path, http.tenant, body);
  return {{{"input_tokens", count_tokens(served, http, request)}}};
}

// The dashboard asks again and again, so this loads nothing.
HttpResponse tree_of_latest_model(const ModelRegistry& models, const HttpRequest& http) {
  HttpResponse response{
      {{"spans", Json::array()}, {"truncated", false}, {"tokens", 0}, {"bytes", 0}}};
  models.with_loaded([&](auto loaded) {
    if (!loaded.empty()) response.body = cache_tree(*loaded.front(), http.tenant);
  });
  return response;
}

Json tier_loads(const ModelRegistry& models) {
  Json list = Json::array();
  models.with_loaded([&](auto loaded) {
    for (ServedModel* served : loaded) {
      std::vector<TierLoad> loads{served->runtime.load().pool};
      for (const Tier* tier : served->runtime.tiers()) loads.push_back(tier->load());
      for (const TierLoad& load : loads) {
        list.push_back({{"model", served->name},
                        {"tier", load.name},
                        {"used_bytes", load.used_bytes},
                        {"capacity_bytes", load.capacity_bytes}});
      }
    }
  });
  return list;
}

HttpResponse health(const ModelRegistry& models, const HttpRequest& /*http*/) {
  if (const std::optional<std::string> failure = models.failure())
    throw RequestError(Fault::kUnavailable, "", "{}", *failure);
  return {{{"status", "ok"}}};
}

}  // namespace

void add_model_routes(HttpServer& server, Services& services, ModelRegistry& models,
                      Eraser& eraser) {
  for (const char* path :
       {kChatPath, kCompletionsPath, kMessagesPath, kLlamaCompletionPath, kInfillPath})
    server.route("POST", path, with_model(models, reply));
  server.route("POST", "/v1/messages/count_tokens",
               with_model(models, std::bind_front(count_input, kMessagesPath)));
  server.route("POST", "/v1/chat/completions/input_tokens",
               with_model(models, std::bind_front(count_input, kChatPath)));
  server.route("GET", "/props", with_model(models, properties));
  server.route("GET", "/v1/cache/tree", [&](const HttpRequest& http) {
    services.store.catch_up();
    eraser.erase_deleted();
    return tree_of_latest_model(models, http);
  });
  server.route("GET", "/health", std::bind_front(health, std::cref(models)));
  add_token_routes(server, models);
  add_embedding_routes(server, models);
  add_response_routes(server, services, models, eraser);
  add_handle_routes(server, services, models, eraser);
  if (auto& cache = services.semantic_cache) cache->add_routes(server, &HttpRequest::tenant);
  add_models(server, models);
  add_telemetry_routes(
      server, services.telemetry,
      {.title = models.title(), .tiers = std::bind_front(tier_loads, std::cref(models))});
}

}  // namespace reprise
