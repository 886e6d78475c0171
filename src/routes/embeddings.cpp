#include "routes/embeddings.h"

#include <spdlog/spdlog.h>

#include <functional>

#include "http/request_body.h"
#include "protocol/embeddings.h"

namespace reprise {
namespace {

HttpResponse encode(ModelRegistry& models, ModelKind kind, const HttpRequest& http) {
  const Json json = request_body(http);
  const Field body(json);
  const bool ranks = kind == ModelKind::kReranker;
  const EncodeRequest request =
      ranks ? embeddings::read_rerank_request(body) : embeddings::read_request(body);
  const ModelRegistry::Lease lease =
      models.acquire(body["model"].text_or_empty(), kind, http.client_gone);
  ServedEncoder& encoder = *lease->encoder;
  auto [values, tokens, cached] = encoder.run(
      request,
      {http.tenant, cache_namespace_of(http.tenant, request.cache_salt), http.client_gone});
  Json reply = ranks ? embeddings::write_rerank_reply(body, request, values)
                     : embeddings::write_reply(body, values);
  spdlog::info("{} texts={} prompt={} cached={} total={:.1f}ms", http.id, values.size(), tokens,
               cached, milliseconds_since(http.received));
  // An object copies its members when it grows, so the large one goes in last.
  Json head = {{"id", http.id},
               {"model", encoder.name()},
               {"usage",
                {{"prompt_tokens", tokens},
                 {"total_tokens", tokens},
                 {"prompt_tokens_details", {{"cached_tokens", cached}}}}}};
  for (const auto& [key, value] : reply.items()) head[key] = std::move(value);
  return {std::move(head)};
}

}  // namespace

void add_embedding_routes(HttpServer& server, ModelRegistry& models) {
  server.route("POST", "/v1/embeddings",
               std::bind_front(encode, std::ref(models), ModelKind::kEmbedder));
  for (const char* path : {"/v1/rerank", "/v2/rerank"})
    server.route("POST", path, std::bind_front(encode, std::ref(models), ModelKind::kReranker));
}

}  // namespace reprise
