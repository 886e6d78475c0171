#include "semantic_cache/semantic_cache.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "http/request_body.h"
#include "protocol/reported_usage.h"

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

// Reads a reply on its way to the client. It is stored before the client has its end.
class SemanticCache::Tap {
 public:
  Tap(Api api, StoreReply store) : api_(api), store_(std::move(store)) {}

  static void attach(const std::shared_ptr<Tap>& tap, HttpResponse& response) {
    if (response.status != 200) return;
    if (!response.stream)
      return tap->take(
          response.relayed ? Json::parse(*response.relayed, nullptr, false) : response.body, true);
    response.stream = [tap, stream = std::move(response.stream)](const HttpResponse::Send& send) {
      stream([&](std::string_view bytes) {
        tap->feed(bytes);
        return send(bytes);
      });
      // A whole reply may come in pieces too.
      if (!tap->is_over_) tap->take(Json::parse(tap->events_.rest(), nullptr, false), true);
    };
  }

 private:
  void feed(std::string_view bytes) {
    constexpr size_t kMostBytes = size_t{16} << 20U;
    is_over_ |= (bytes_ += bytes.size()) > kMostBytes;
    if (is_over_) return;
    events_.feed(bytes);
    while (const std::optional<Event> event = events_.next())
      take(event->data, event->ends_stream() || (api_ == Api::kGemini && event->ends_choice()));
  }

  void take(const Json& data, bool is_last) {
    if (is_over_ || data.is_discarded()) return;
    reply_.take(data);
    gather_usage(data, counts_);
    is_over_ = is_last;
    if (const std::optional<std::string> text = is_last ? reply_.text() : std::nullopt)
      store_({.parts = {{.text = *text}}, .finish = Finish::kStop},
             read_reported_usage(counts_).value_or(ReportedUsage()).usage);
  }

  Api api_;
  StoreReply store_;
  EventReader events_;
  PlainReply reply_{api_};
  Json counts_;
  size_t bytes_ = 0;
  bool is_over_ = false;
};

SemanticCache::SemanticCache(const semantic::Options& options,
                             const std::filesystem::path& cache_folder, Telemetry& journal,
                             insight::Prices prices)
    : cache_(options, cache_folder, semantic::Store::path_in(cache_folder), unix_seconds),
      journal_(journal),
      prices_(std::move(prices)) {
  spdlog::info("answers: {} stored, each for {} s; similar questions share one",
               cache_.store().count(), options.limits.seconds);
}

void SemanticCache::add_routes(HttpServer& server,
                               std::function<std::string(const HttpRequest&)> owner_of) {
  const auto remove = [this, owner_of = std::move(owner_of)](const HttpRequest& http) {
    std::optional<std::string> id;
    if (http.path != kAnswersPath) id = record_id(http.path.substr(kAnswersPath.size() + 1));
    const size_t count = cache_.store().remove(owner_of(http), id);
    if (id && count == 0)
      throw RequestError(Fault::kUnknownRecord, "", "there is no stored answer '{}'", excerpt(*id));
    return HttpResponse{{{"deleted", count}}};
  };
  server.route("DELETE", std::string(kAnswersPath), remove);
  server.route("DELETE", std::string(kAnswersPath) + "/*", remove);
}

HttpResponse SemanticCache::answer(const HttpRequest& http, Api api, const Question& question,
                                   const Backend& backend) {
  const Result found =
      look_up(http, api, question, {backend.owner, backend.model, backend.context});
  HttpResponse response = found.hit ? backend.recall(*found.hit, found.usage) : backend.ask();
  set_header(response.headers, kHeader, found.verdict);
  if (found.store) Tap::attach(std::make_shared<Tap>(api, found.store), response);
  return response;
}

SemanticCache::Result SemanticCache::look_up(const HttpRequest& http, Api api,
                                             const Question& question, const Scope& scope) {
  if (question.obstacle != nullptr) return {fmt::format("skip; reason={}", question.obstacle)};
  semantic::Lookup lookup;
  try {
    lookup =
        cache_.find(dump_json(Json::array({scope.owner, api, scope.context})) + question.context,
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
      cache_.add(owner, lookup, id,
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
  if (const auto costs = prices_.costs(model, first, 0)) record.costs = {0, costs->paid, 0};
  const std::string measures =
      fmt::format("answer={} similarity={} ttft={:.1f}ms", lookup.hit->id, similarity, ms);
  journal_.report(
      http.id, {},
      [stats = RequestStats{
           .tenant = http.tenant, .record = record, .total_ms = ms, .log_fields = measures}] {
        return stats;
      });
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
