#include "gateway/gateway.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "base/url.h"
#include "gateway/foreign_answers.h"
#include "http/request_body.h"
#include "http/sender.h"
#include "protocol/field.h"
#include "routes/telemetry_routes.h"
#include "serving/cache_namespace.h"

namespace reprise {
namespace {

// A provider keeps a cache for each account. This digest of its key is never written down.
std::string account_of(const HttpRequest& http) {
  std::string key = http.tenant;
  for (const char* name : {"authorization", "x-api-key", "api-key", "x-goog-api-key", kSaltHeader})
    key += '\n' + header_value(http.headers, name);
  if (const auto found = http.query.find("key"); found != http.query.end()) key += found->second;
  return sha256_hex(key);
}

// With no keys of ours, the provider's tell users apart.
std::string owner_of(const HttpRequest& http) {
  return http.tenant.empty() ? account_of(http) : http.tenant;
}

// Empty for none. A body's field has been copied into the header by now.
std::string handle_named_by(const HttpRequest& http) {
  const Json field =
      Json::parse(percent_decode(header_value(http.headers, kFieldHeader)), nullptr, false);
  const Json& handle = member(field, "cache");
  return handle.is_string() ? handle.get<std::string>() : "";
}

// A request's summaries and unseen rounds may quote the stored text that it names.
Owner holder_for(Api api, const HttpRequest& http, const Json& body) {
  if (api == Api::kResponses &&
      (member(body, "store") != false || member(body, "previous_response_id").is_string()))
    return owner_for(http.id);
  const std::string handle = handle_named_by(http);
  return handle.empty() ? Owner::kListed : owner_for(handle);
}

Transit transit_of(Api api, const HttpRequest& http, std::string body) {
  Transit transit{http.id,        api, http.path, http.tenant, account_of(http), client_name(http),
                  std::move(body)};
  transit.sender = sender_of(http);
  transit.handle = handle_named_by(http);
  return transit;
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
  if (const Field salt = Field(body)["cache_salt"]) {
    const std::string given = percent_decode(header_value(headers, kSaltHeader));
    if (!given.empty() && given != salt.text())
      salt.refuse(fmt::format("differs from the header {}", kSaltHeader));
    set_header(headers, kSaltHeader, percent_encode(salt.text()));
  }
  Json for_worker;
  for (const char* key : {"cache", "semantic", "reuse", "recompute"}) {
    if (const Json& value = member(member(body, "reprise"), key); !value.is_null())
      for_worker[key] = value;
  }
  if (!for_worker.is_null())
    set_header(headers, kFieldHeader, percent_encode(dump_json(for_worker)));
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

std::string parent_route(const HttpRequest& http) {
  return http.path.substr(0, http.path.rfind('/'));
}

bool is_handle_route(const HttpRequest& http) {
  return parent_route(http).ends_with("/v1/caches");
}

bool has_text(std::string_view text, std::string_view part) {
  return memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
}

// Far quicker than parsing.
bool spells_own_key(std::string_view text) {
  return has_text(text, R"("reprise")") || has_text(text, R"("cache_salt")");
}

// A key's letters may be written as escapes, though no library does that.
bool may_have_own_key(std::string_view text) {
  return spells_own_key(text) ||
         (has_text(text, "\\u00") &&
          (has_text(text, "\\u005") || has_text(text, "\\u006") || has_text(text, "\\u007")));
}

}  // namespace

Gateway::Gateway(HttpServer& server, GatewayOptions options,
                 const std::filesystem::path& cache_folder, ComposerOptions composing,
                 TelemetryOptions observing, const std::optional<semantic::Options>& answering)
    : optimizes_(options.optimize),
      shares_keys_(options.upstream.provider == "reprise"),
      lays_out_(!composing.skills.empty() || composing.stabilize || composing.compact_at > 0),
      upstream_(std::move(options.upstream)),
      store_(cache_folder),
      composer_(store_, std::move(composing)),
      recorder_(observing.record),
      journal_(cache_folder, observing),
      witness_(upstream_, journal_, recorder_, observing.prices) {
  if (answering) {
    desk_.emplace(*answering, cache_folder, journal_, std::move(observing.prices));
    desk_->add_routes(server, owner_of);
  }
  add_telemetry_routes(server, journal_, {{"model", upstream_.url()}, {"gateway", true}},
                       operator_key_);
  server.route("GET", "/health",
               [](const HttpRequest&) { return HttpResponse{{{"status", "ok"}}}; });
  server.route("GET", "/metrics", [this](const HttpRequest& http) {
    return HttpResponse::text(
        journal_.metrics().text(http.is_admin ? std::nullopt : std::optional(http.tenant)),
        kMetricsType);
  });
  server.forward_the_rest([this](HttpRequest& http) { return answer(http); }, shares_keys_);
}

HttpResponse Gateway::answer(HttpRequest& http) {
  if (http.method == "DELETE" &&
      (is_handle_route(http) || api_of(parent_route(http)) == Api::kResponses))
    return delete_stored(http);
  const std::optional<Api> api = http.method == "POST" ? api_of(http.path) : std::nullopt;
  if (!desk_ || !api || http.path.ends_with("/cachedContents")) return forward(http);
  Json body;
  try {
    body = request_body(http);
  } catch (const RequestError&) {
    return forward(http);
  }
  const Question question = foreign_question(*api, body);
  const ReplyHead head{http.id, model_of(http.path, body), unix_seconds()};
  const auto recall = [&](const Delta& reply, const Usage& usage) {
    return foreign_reply(*api, http, body, head, reply, usage);
  };
  const auto ask = [&] {
    if (question.obstacle == nullptr) remove_header(http.headers, "accept-encoding");
    return forward(http);
  };
  const std::string context =
      account_of(http) + composer_.digest() + upstream_.url() + foreign_context(http);
  return desk_->answer(http, *api, question, {owner_of(http), head.model, context, recall, ask});
}

HttpResponse Gateway::forward(HttpRequest& http) {
  std::string text = std::exchange(http.body, {});
  const bool is_post = http.method == "POST";
  const std::optional<Api> api = is_post ? api_of(http.path) : std::nullopt;
  const std::optional<Api> side = is_post ? side_api_of(http.path) : std::nullopt;
  if (api) accept_only_gzip(http.headers);
  // A conversation's earlier layout must go up again, even if this request asks for none.
  const bool was_laid_out = (api ? api : side) == Api::kMessages &&
                            ThinkingGuard::knows(memory_for(Api::kMessages, http), text);
  if ((api || side) && (optimizes_ || lays_out_ || was_laid_out || may_have_own_key(text))) {
    Reading reading = read(api ? *api : *side, http, text, was_laid_out);
    if (reading.rounds && api) return reading.rounds->answer();
    if (reading.rounds) text = dump_json(reading.rounds->first_body());
    if (api && optimizes_ && reading.body.is_object()) {
      const Rounds::Sent sent =
          send(*api, http, {.body = std::move(reading.body), .is_first = true});
      return UpstreamCall::relay(sent.leg, sent.hides_usage);
    }
  }
  Transit transit = transit_of(api.value_or(Api::kChat), http, std::move(text));
  const auto leg = std::make_shared<UpstreamCall>(upstream_, api ? &witness_ : nullptr, http,
                                                  std::move(transit));
  return UpstreamCall::relay(leg);
}

// The response or handle may be gone from the upstream already, so our copies go whatever that
// answers.
HttpResponse Gateway::delete_stored(HttpRequest& http) {
  HttpResponse response;
  try {
    response = forward(http);
  } catch (const RequestError&) {
    forget_stored(http, false);
    throw;
  }
  forget_stored(http, response.status / 100 == 2);
  return response;
}

// Our records and unseen rounds have text of a stored response too, and so have the responses of
// its other rounds, which the client never knew of.
void Gateway::forget_stored(const HttpRequest& http, bool is_confirmed) try {
  const std::string route = parent_route(http);
  const std::string id = http.path.substr(route.size() + 1);
  const auto release = [&](const insight::Record& round) {
    store_.release(store::Key::of(store::Kind::kResponse, http.tenant,
                                  round.first_round.empty() ? round.id : round.first_round));
  };
  std::ranges::for_each(witness_.forget_unstored(http.tenant, sender_of(http)), release);
  if (is_handle_route(http)) {
    witness_.forget_handle(http.tenant, id);
    if (is_confirmed) store_.release(store::Key::of(store::Kind::kHandle, http.tenant, id));
    return;
  }
  // With no keys of ours, only the provider can say that another of its keys may delete this.
  const std::vector<insight::Record> rounds = witness_.forget(
      http.tenant, is_confirmed ? std::nullopt : std::optional(sender_of(http)), id);
  std::ranges::for_each(rounds, release);
  const std::string query = http.target.substr(std::min(http.target.find('?'), http.target.size()));
  for (const insight::Record& round : rounds) {
    if (round.response.empty() || round.response == id) continue;
    HttpRequest other = http;
    other.path = fmt::format("{}/{}", route, round.response);
    other.target = fmt::format("{}/{}{}", route, percent_encode(round.response), query);
    UpstreamCall(upstream_, nullptr, other, {}).all_bytes();
  }
} catch (const std::exception& error) {
  spdlog::error("{} has left deleted text behind: {}", http.id, error.what());
}

// A body that we cannot read is the upstream's to judge, unless it has fields for us.
Gateway::Reading Gateway::read(Api api, HttpRequest& http, const std::string& text,
                               bool was_laid_out) {
  Reading reading;
  Json& body = reading.body;
  bool is_for_us = true;
  try {
    body = parse_body(text);
    copy_into_headers(body, http.headers);
    is_for_us = has_own_fields(api, body);
    if (api == Api::kCompletions && shares_keys_) {
      // The field stays in the body, for the worker to judge.
      if (is_for_us) remove_header(http.headers, kFieldHeader);
    } else if (api == Api::kCompletions || http.path.ends_with("/cachedContents")) {
      if (is_for_us) Field(body)["reprise"].refuse("has no use on this route", Fault::kUnsupported);
    } else if (is_for_us || lays_out_ || was_laid_out ||
               (optimizes_ && api == Api::kChat && has_text(text, R"("defer_loading")"))) {
      reading.rounds = plan_rounds(api, http, body, was_laid_out);
    }
    return reading;
  } catch (const RequestError& error) {
    if (body.is_null() ? spells_own_key(text) : is_for_us) throw;
    spdlog::warn("{} goes on as it is, because {}", http.id, dump_json(error.what()));
    return {};
  }
}

compose::Memory Gateway::memory_for(Api api, const HttpRequest& http, Owner holder) {
  // Stored turns are in one API's form, and signed by one provider. With no keys of ours, the
  // provider's tell users apart.
  const std::string whose = http.tenant.empty()
                                ? account_of(http)
                                : percent_decode(header_value(http.headers, kSaltHeader));
  return composer_.memory(
      http.tenant,
      cache_namespace_of(http.tenant, fmt::format("gateway {} {} {}", static_cast<int>(api),
                                                  upstream_.url(), whose)),
      holder);
}

// Null if there is nothing to lay out. Otherwise it takes the body.
std::shared_ptr<Rounds> Gateway::plan_rounds(Api api, const HttpRequest& http, Json& body,
                                             bool was_laid_out) {
  compose::Memory memory = memory_for(api, http, holder_for(api, http, body));
  const bool is_resumed = api == Api::kResponses && Rounds::resume_stored(memory, body);
  const Request request = Rounds::read(api, body);
  compose::Settings settings = composer_.settings();
  if (!compose::Composition::is_needed(request, settings) && !has_own_fields(api, body) &&
      !is_resumed && !was_laid_out)
    return nullptr;
  return std::make_shared<Rounds>(
      api, http.id, std::exchange(body, {}), request, std::move(settings), std::move(memory),
      [this, api, http](Rounds::Order order) { return send(api, http, std::move(order)); });
}

Rounds::Sent Gateway::send(Api api, HttpRequest http, Rounds::Order order) {
  const std::string first_id = http.id;
  if (!order.is_first) http.id = random_hex(http.id.size());
  if (order.is_summary) ask_for_whole_reply(http);
  if (order.is_summary && api == Api::kResponses) set_header(http.headers, kOnBehalfHeader, "1");
  Transit transit = transit_of(api, http, "");
  if (!order.is_first && api == Api::kResponses) transit.first_round = first_id;
  bool hides_usage = false;
  if (optimizes_) {
    const std::string model = model_of(http.path, order.body);
    optimizer_.optimize({api, model, upstream_.provider(api, model), http.tenant, transit.account,
                         unix_milliseconds(), order.has_volatile_suffix},
                        order.body);
    hides_usage = Optimizer::ask_for_usage(api, order.body);
  }
  if (hides_usage || order.is_read) remove_header(http.headers, "accept-encoding");
  // The provider would answer a further request with the first one's reply.
  if (!order.is_first) remove_header(http.headers, "idempotency-key");
  transit.body = dump_json(order.body);
  transit.has_volatile_suffix = order.has_volatile_suffix;
  transit.asks_to_blend = order.asks_to_blend;
  transit.layout = std::move(order.layout);
  return {std::make_shared<UpstreamCall>(upstream_, &witness_, http, std::move(transit)),
          hides_usage};
}

}  // namespace reprise
