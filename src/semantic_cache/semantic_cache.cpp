#include "semantic_cache/semantic_cache.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <utility>

#include "base/text.h"
#include "http/request_body.h"
#include "protocol/reported_usage.h"

namespace reprise {
namespace {

constexpr std::string_view kAnswersPath = "/v1/cache/answers";

HttpResponse with_verdict(HttpResponse response, std::string verdict) {
  set_header(response.headers, "x-reprise-semantic", std::move(verdict));
  return response;
}

}  // namespace

// Reads a reply on its way to the client. It is stored before the client has its end.
class SemanticCache::Tap {
 public:
  Tap(semantic::AnswerCache& cache, Api api, const HttpRequest& http, std::string owner,
      semantic::Lookup lookup)
      : cache_(cache),
        api_(api),
        id_(http.id),
        received_(http.received),
        owner_(std::move(owner)),
        lookup_(std::move(lookup)) {}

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

  void take(const Json& data, bool is_last) try {
    if (is_over_ || data.is_discarded()) return;
    reply_.take(data);
    gather_usage(data, counts_);
    is_over_ = is_last;
    const std::optional<std::string> text = is_last ? reply_.text() : std::nullopt;
    if (!text) return;
    const Usage usage = read_reported_usage(counts_).value_or(ReportedUsage()).usage;
    cache_.add(owner_, lookup_, id_,
               {{"text", *text},
                {"prompt_tokens", usage.prompt_tokens},
                {"output_tokens", usage.completion_tokens},
                {"ms", std::round(milliseconds_since(received_))}});
  } catch (const std::exception& error) {
    is_over_ = true;
    spdlog::warn("answers: that of {} is not stored: {}", id_, error.what());
  }

  semantic::AnswerCache& cache_;
  Api api_;
  std::string id_;
  Clock::time_point received_;
  std::string owner_;
  semantic::Lookup lookup_;
  EventReader events_;
  PlainReply reply_{api_};
  Json counts_;
  size_t bytes_ = 0;
  bool is_over_ = false;
};

SemanticCache::SemanticCache(const semantic::Options& options,
                             const std::filesystem::path& cache_folder, Journal& journal,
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
  if (question.obstacle != nullptr)
    return with_verdict(backend.ask(), fmt::format("skip; reason={}", question.obstacle));
  semantic::Lookup lookup;
  try {
    lookup = cache_.find(
        dump_json(Json::array({backend.owner, api, backend.context})) + question.context,
        question.text);
  } catch (const std::exception& error) {
    spdlog::warn("answers: {} is not looked up: {}", http.id, error.what());
    return with_verdict(backend.ask(), "skip; reason=error");
  }
  if (lookup.hit) return with_verdict(recall(http, lookup, backend), "hit");
  HttpResponse response =
      with_verdict(backend.ask(), fmt::format("miss; reason={}", lookup.reason));
  Tap::attach(std::make_shared<Tap>(cache_, api, http, backend.owner, std::move(lookup)), response);
  return response;
}

HttpResponse SemanticCache::recall(const HttpRequest& http, const semantic::Lookup& lookup,
                                   const Backend& backend) {
  const Json& stored = lookup.hit->answer;
  const double similarity = std::min(1.0, std::round(1000.0 * lookup.similarity) / 1000);
  insight::Record record{http.id, unix_milliseconds(), backend.model, client_name(http), http.id};
  record.usage.reuse = {{"kind", "semantic"},
                        {"approximate", true},
                        {"answer", lookup.hit->id},
                        {"similarity", similarity}};
  HttpResponse response = backend.recall(
      {.parts = {{.text = stored.at("text")}}, .finish = Finish::kStop}, record.usage);

  const double ms = milliseconds_since(http.received);
  record.tier = "answers";
  record.ttft_ms = ms;
  record.saved_ms = stored.at("ms").get<double>() - ms;
  const Usage first{.prompt_tokens = stored.at("prompt_tokens"),
                    .completion_tokens = stored.at("output_tokens")};
  if (const auto costs = prices_.costs(backend.model, first, 0)) record.costs = {0, costs->paid, 0};
  const std::string measures =
      fmt::format("answer={} similarity={} ttft={:.1f}ms", lookup.hit->id, similarity, ms);
  journal_.post(http.id, {}, [&journal = journal_, tenant = http.tenant, record, measures, ms] {
    journal.enter(tenant, {.record = record, .total_ms = ms, .ending = "stop"}, measures, "");
  });
  return response;
}

HttpResponse write_reply(ReplyWriter& writer, bool streams, const Delta& reply,
                         const Usage& usage) {
  if (!streams) return {writer.whole({&reply, 1}, usage)};
  const std::string events = writer.stream_delta(reply, usage);
  return HttpResponse::text(events + writer.stream_end(usage), "text/event-stream");
}

}  // namespace reprise
