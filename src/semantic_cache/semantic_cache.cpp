#include "semantic_cache/semantic_cache.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "http/request_body.h"

namespace reprise {
namespace {

constexpr std::string_view kAnswersPath = "/v1/cache/answers";

// Only Chat Completions ends a reply at a stop string as it does at its natural end.
bool is_reusable(Api api, const Delta& reply, const Usage& usage) {
  return (reply.finish == Finish::kStop ||
          (reply.finish == Finish::kStopString && api == Api::kChat)) &&
         std::ranges::all_of(reply.parts, &Part::is_prose) &&
         member(usage.reuse, "approximate") != true;
}

}  // namespace

SemanticCache::SemanticCache(const semantic::Options& options,
                             const std::filesystem::path& cache_folder, Telemetry& telemetry)
    : matcher_(options, cache_folder, semantic::Store::path_in(cache_folder), unix_seconds),
      telemetry_(telemetry) {
  spdlog::info("answers: {} stored, each for {} s; similar questions share one",
               matcher_.store().count(), options.limits.seconds);
}

void SemanticCache::add_routes(HttpServer& server,
                               std::function<std::string(const HttpRequest&)> owner_of) {
  const auto remove = [this, owner_of = std::move(owner_of)](const HttpRequest& http) {
    std::optional<std::string> id;
    if (http.path != kAnswersPath) id = record_id(http.path.substr(kAnswersPath.size() + 1));
    const size_t count = matcher_.store().remove(owner_of(http), id);
    if (id && count == 0)
      throw RequestError(Fault::kUnknownRecord, "", "there is no stored answer '{}'", excerpt(*id));
    return HttpResponse{{{"deleted", count}}};
  };
  server.route("DELETE", std::string(kAnswersPath), remove);
  server.route("DELETE", std::string(kAnswersPath) + "/*", remove);
}

SemanticCache::Result SemanticCache::look_up(const HttpRequest& http, Api api,
                                             const Question& question, const Scope& scope) {
  if (question.obstacle != nullptr) return {fmt::format("skip; reason={}", question.obstacle)};
  semantic::Lookup lookup;
  try {
    lookup =
        matcher_.find(dump_json(Json::array({scope.owner, api, scope.context})) + question.context,
                      question.text);
  } catch (const std::exception& error) {
    spdlog::warn("answers: {} is not looked up: {}", http.id, error.what());
    return {"skip; reason=error"};
  }
  if (lookup.hit) return hit(http, lookup, scope.model);
  Result miss{fmt::format("miss; reason={}", lookup.reason)};
  miss.store = [this, api, lookup = std::move(lookup), owner = scope.owner, id = http.id,
                received = http.received](const Delta& reply, const Usage& usage) {
    const std::string text = reply.message().content;
    if (!is_reusable(api, reply, usage) || trim(text).empty()) return;
    try {
      matcher_.add(owner, lookup, id,
                   {{"text", text},
                    {"prompt_tokens", usage.prompt_tokens},
                    {"output_tokens", usage.completion_tokens},
                    {"ms", std::round(milliseconds_since(received))}});
    } catch (const std::exception& error) {
      spdlog::warn("answers: that of {} is not stored: {}", id, error.what());
    }
  };
  return miss;
}

SemanticCache::Result SemanticCache::hit(const HttpRequest& http, const semantic::Lookup& lookup,
                                         const std::string& model) {
  const Json& stored = lookup.hit->answer;
  const double similarity = std::min(1.0, std::round(1000.0 * lookup.similarity) / 1000);
  insight::Record record{http.id, unix_milliseconds(), model, client_name(http), http.id};
  record.usage.reuse = {{"kind", "semantic"},
                        {"approximate", true},
                        {"answer", lookup.hit->id},
                        {"similarity", similarity}};
  const double ms = milliseconds_since(http.received);
  record.tier = "answers";
  record.ttft_ms = ms;
  record.saved_ms = stored.at("ms").get<double>() - ms;
  const Usage first{.prompt_tokens = stored.at("prompt_tokens"),
                    .completion_tokens = stored.at("output_tokens")};
  if (const auto costs = telemetry_.prices().costs(model, first, 0))
    record.costs = {0, costs->paid, 0};
  RequestStats stats{.tenant = http.tenant,
                     .record = record,
                     .total_ms = ms,
                     .log_fields = fmt::format("answer={} similarity={} ttft={:.1f}ms",
                                               lookup.hit->id, similarity, ms)};
  telemetry_.report(http.id, {}, [own = std::move(stats)] { return own; });
  return {"hit", Delta{.parts = {{.text = stored.at("text")}}, .finish = Finish::kStop},
          record.usage};
}

HttpResponse write_reply(ReplyWriter& writer, bool streams, const Delta& reply,
                         const Usage& usage) {
  if (!streams) return {writer.whole({&reply, 1}, usage)};
  const std::string events = writer.stream_delta(reply, usage);
  return HttpResponse::text(events + writer.stream_end(usage), "text/event-stream");
}

}  // namespace reprise
