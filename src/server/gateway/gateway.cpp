#include "server/gateway/gateway.h"

#include <spdlog/spdlog.h>

#include <sstream>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "base/url.h"
#include "protocol/field.h"
#include "server/insight_routes.h"
#include "server/local_model.h"
#include "server/request_body.h"

namespace reprise {
namespace {

// A provider keeps a cache for each account. This digest of its key never leaves memory.
std::string account_of(const HttpRequest& http) {
  std::string key = http.tenant;
  for (const char* name : {"authorization", "x-api-key", "api-key", "x-goog-api-key", kSaltHeader})
    key += '\n' + header_value(http.headers, name);
  if (const auto found = http.query.find("key"); found != http.query.end()) key += found->second;
  return sha256_hex(key);
}

Transit transit_of(Api api, const HttpRequest& http, std::string body) {
  return {http.id,        api, http.path, http.tenant, account_of(http), client_name(http),
          std::move(body)};
}

// We can read a copy of no other.
void accept_only_gzip(Headers& headers) {
  std::istringstream listed(header_value(headers, "accept-encoding"));
  std::string kept;
  for (std::string coding; std::getline(listed, coding, ',');) {
    const std::string name = lowercase(trim(coding.substr(0, coding.find(';'))));
    if (name == "gzip" || name == "deflate" || name == "identity")
      kept += (kept.empty() ? "" : ",") + coding;
  }
  remove_header(headers, "accept-encoding");
  if (!kept.empty()) headers.emplace_back("accept-encoding", trim(kept));
}

// A router may drop these from the body. A salt that is lost is a leak.
void copy_into_headers(const Json& body, Headers& headers) {
  if (const Json& salt = member(body, "cache_salt");
      salt.is_string() && header_value(headers, kSaltHeader).empty())
    set_header(headers, kSaltHeader, percent_encode(salt.get<std::string>()));
  if (const Json& handle = member(member(body, "reprise"), "cache"); !handle.is_null())
    set_header(headers, kFieldHeader, percent_encode(dump_json({{"cache", handle}})));
}

// Gemini asks for a stream in its path.
void ask_for_whole_reply(HttpRequest& http) {
  constexpr std::string_view kStream = ":streamGenerateContent";
  constexpr std::string_view kEvents = "alt=sse";
  for (std::string* text : {&http.path, &http.target}) {
    if (const size_t at = text->find(kStream); at != std::string::npos)
      text->replace(at, kStream.size(), ":generateContent");
  }
  if (const size_t at = http.target.find(kEvents); at != std::string::npos)
    http.target.replace(at, kEvents.size(), "alt=json");
}

// Far quicker than parsing. A key's letters may be written as escapes, though no library does that.
bool may_have_key(std::string_view text, std::string_view key) {
  const auto has = [&](std::string_view part) {
    return memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
  };
  return has(fmt::format("\"{}\"", key)) ||
         (has("\\u00") && (has("\\u005") || has("\\u006") || has("\\u007")));
}

}  // namespace

Gateway::Gateway(HttpServer& server, GatewayOptions options,
                 const std::filesystem::path& cache_folder, ComposerOptions composing,
                 ObserverOptions observing)
    : optimizes_(options.optimize),
      lays_out_(!composing.skills.empty() || composing.stabilize || composing.compact_at > 0),
      upstream_(std::move(options.upstream)),
      composer_(cache_folder, std::move(composing)),
      recorder_(observing.record),
      journal_(cache_folder, observing.ledger_bytes),
      witness_(upstream_, journal_, recorder_, std::move(observing.prices)) {
  add_insight_routes(server, journal_, {{"model", upstream_.url()}, {"gateway", true}});
  server.route("GET", "/metrics", [this](const HttpRequest& http) {
    return HttpResponse::text(
        journal_.metrics().text(http.is_admin ? std::nullopt : std::optional(http.tenant)),
        kMetricsType);
  });
  server.forward_the_rest([this](HttpRequest& http) { return forward(http); });
}

HttpResponse Gateway::forward(HttpRequest& http) {
  std::string text = std::exchange(http.body, {});
  const std::optional<Api> api = http.method == "POST" ? api_of(http.path) : std::nullopt;
  if (!api)
    return Leg::relay(
        std::make_shared<Leg>(upstream_, nullptr, http, Transit{.body = std::move(text)}));
  accept_only_gzip(http.headers);
  if (optimizes_ || lays_out_ || may_have_key(text, "reprise") ||
      may_have_key(text, "cache_salt")) {
    if (std::optional<HttpResponse> response = rework(*api, http, text))
      return std::move(*response);
  }
  return Leg::relay(
      std::make_shared<Leg>(upstream_, &witness_, http, transit_of(*api, http, std::move(text))));
}

// None if the body goes on as it is. One that we cannot read is the upstream's to judge, unless it
// has fields for us.
std::optional<HttpResponse> Gateway::rework(Api api, HttpRequest& http, const std::string& text) {
  Json body;
  bool is_for_us = false;
  std::shared_ptr<Rounds> rounds;
  try {
    body = parse_body(text);
    copy_into_headers(body, http.headers);
    is_for_us = has_own_fields(api, body);
    if (api == Api::kCompletions || http.path.ends_with("/cachedContents")) {
      if (is_for_us) Field(body)["reprise"].refuse("has no use on this route", Fault::kUnsupported);
    } else if (is_for_us || lays_out_ || (optimizes_ && may_have_key(text, "defer_loading"))) {
      rounds = plan_rounds(api, http, body);
    }
  } catch (const RequestError& error) {
    if (is_for_us) throw;
    spdlog::warn("{} goes on as it is, because {}", http.id, dump_json(error.what()));
    return std::nullopt;
  }
  if (rounds) return rounds->answer();
  if (!optimizes_) return std::nullopt;
  const Rounds::Sent sent = send(api, http, {.body = std::move(body), .is_first = true});
  return Leg::relay(sent.leg, sent.hides_usage);
}

// Null if there is nothing to lay out. Otherwise it takes the body.
std::shared_ptr<Rounds> Gateway::plan_rounds(Api api, const HttpRequest& http, Json& body) {
  const Request request = Rounds::read(api, body);
  compose::Settings settings = composer_.settings();
  if (!compose::Composition::is_needed(request, settings) && !has_own_fields(api, body))
    return nullptr;
  // Its stored turns are in one API's form, and signed by one provider.
  const std::string space = cache_space(
      http.tenant, fmt::format("gateway {} {} {}", static_cast<int>(api), upstream_.url(),
                               percent_decode(header_value(http.headers, kSaltHeader))));
  return std::make_shared<Rounds>(
      api, http.id, std::move(body), request, std::move(settings),
      composer_.memory(http.tenant, space),
      [this, api, http](Rounds::Order order) { return send(api, http, std::move(order)); });
}

Rounds::Sent Gateway::send(Api api, HttpRequest http, Rounds::Order order) {
  if (!order.is_first) http.id = random_hex(http.id.size());
  if (order.is_summary) ask_for_whole_reply(http);
  Transit transit = transit_of(api, http, "");
  bool hides_usage = false;
  if (optimizes_) {
    const std::string model = model_of(http.path, order.body);
    optimizer_.optimize({api, model, upstream_.provider(api, model), http.tenant, transit.account,
                         unix_milliseconds(), order.ends_in_passing},
                        order.body);
    hides_usage = Optimizer::ask_for_usage(api, order.body);
  }
  if (hides_usage || order.is_read) remove_header(http.headers, "accept-encoding");
  // The provider would answer a further request with the first one's reply.
  if (!order.is_first) remove_header(http.headers, "idempotency-key");
  transit.body = dump_json(order.body);
  transit.ends_in_passing = order.ends_in_passing;
  transit.layout = std::move(order.layout);
  return {std::make_shared<Leg>(upstream_, &witness_, http, std::move(transit)), hides_usage};
}

}  // namespace reprise
