#include "gateway/gateway.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "base/url.h"
#include "gateway/semantic_lookup.h"
#include "http/request_body.h"
#include "http/sender.h"
#include "protocol/field.h"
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

// Empty if the request names no handle. The body's field has been copied into the header by now.
std::string handle_named_by(const HttpRequest& http) {
  const std::string header = header_value(http.headers, kFieldHeader);
  const Json field = header.empty() ? Json() : json_or_null(percent_decode(header));
  return string_in(member(field, "cache"));
}

// A request's summaries and unseen rounds may quote the stored text that it names.
Owner holder_for(Api api, const HttpRequest& http, const Json& body) {
  if (api == Api::kResponses &&
      (member(body, "store") != false || member(body, "previous_response_id").is_string()))
    return owner_for(http.id);
  const std::string handle = handle_named_by(http);
  return handle.empty() ? Owner::kListed : owner_for(handle);
}

CallReport begin_report(Api api, const HttpRequest& http) {
  CallReport report{{http.tenant, {.id = http.id, .client = client_name(http)}},
                    api,
                    http.path,
                    account_of(http),
                    handle_named_by(http)};
  report.stats.record.sender = sender_of(http);
  return report;
}

// Telemetry can decode no other content coding.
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

// A router may drop our fields from the body, and a lost salt would share a cache.
void copy_into_headers(const Json& body, Headers& headers) {
  if (const Field salt = Field(body)["cache_salt"]) {
    const std::string given = percent_decode(header_value(headers, kSaltHeader));
    if (!given.empty() && given != salt.text())
      salt.refuse(fmt::format("differs from the header {}", kSaltHeader));
    set_header(headers, kSaltHeader, percent_encode(salt.text()));
  }
  Json for_worker;
  for (const char* key : {"cache", "semantic", "reuse", "recompute"}) {
    if (const Json& value = member(body, "reprise", key); !value.is_null()) for_worker[key] = value;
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

// Searching for our keys is far quicker than parsing.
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

Gateway::Gateway(HttpServer& server, Services& services, GatewayOptions options,
                 const ComposerOptions& composing)
    : services_(services),
      optimizes_(options.optimize),
      shares_keys_(options.upstream.provider == "reprise"),
      lays_out_(!composing.skills.empty() || composing.stabilize || composing.compact_at > 0),
      upstream_(std::move(options.upstream)),
      telemetry_(upstream_, services.telemetry, services.recorder) {
  if (services.semantic_cache) services.semantic_cache->add_routes(server, owner_of);
  server.forward_the_rest([this](HttpRequest& http) { return handle(http); }, shares_keys_);
}

HttpResponse Gateway::handle(HttpRequest& http) {
  LazyBody body{std::exchange(http.body, {})};
  if (http.method == "DELETE" &&
      (is_handle_route(http) || api_of(parent_route(http)) == Api::kResponses))
    return delete_stored(http, std::move(body));
  const std::optional<Api> api = http.method == "POST" ? api_of(http.path) : std::nullopt;
  if (!services_.semantic_cache || !api || http.path.ends_with("/cachedContents"))
    return forward(http, std::move(body));
  Question question;
  try {
    question = upstream_question(*api, http, body.json());
  } catch (const RequestError&) {
    return forward(http, std::move(body));
  }
  const SemanticCache::Result cached =
      services_.semantic_cache->look_up(http, *api, question,
                                        {owner_of(http), model_of(http.path, body.json()),
                                         account_of(http) + services_.composer.digest() +
                                             upstream_.url() + context_outside_body(http)});
  if (cached.store) remove_header(http.headers, "accept-encoding");
  HttpResponse response = cached.hit
                              ? cached_response(*api, http, body.json(), *cached.hit, cached.usage)
                              : forward(http, std::move(body), cached.store);
  set_header(response.headers, SemanticCache::kHeader, cached.verdict);
  return response;
}

// By default the body goes on unparsed.
HttpResponse Gateway::forward(HttpRequest& http, LazyBody body, SemanticCache::StoreReply store) {
  const bool is_post = http.method == "POST";
  const std::optional<Api> api = is_post ? api_of(http.path) : std::nullopt;
  const std::optional<Api> side = is_post ? side_api_of(http.path) : std::nullopt;
  if (api) accept_only_gzip(http.headers);
  // A conversation's earlier layout must go up again, even if this request asks for none.
  const bool was_laid_out = (api ? api : side) == Api::kMessages &&
                            ThinkingGuard::knows(memory_for(Api::kMessages, http), body.text);
  Plan planned;
  if ((api || side) && (optimizes_ || lays_out_ || was_laid_out || may_have_own_key(body.text)))
    planned = plan(api ? *api : *side, http, body, was_laid_out);
  if (planned.backend && api) return planned.backend->respond(std::move(store));
  if (planned.backend) {
    body.parsed = planned.backend->first_body();
    body.text = dump_json(body.parsed);
  }
  std::shared_ptr<UpstreamCall> call;
  if (api && optimizes_ && planned.is_understood) {
    call = send(*api, http, {.body = std::move(body.parsed), .is_first = true});
  } else {
    CallReport report = begin_report(api.value_or(Api::kChat), http);
    report.body = std::move(body);
    call = std::make_shared<UpstreamCall>(upstream_, api ? &telemetry_ : nullptr, http,
                                          std::move(report));
  }
  call->store_with(std::move(store));
  return UpstreamCall::relay(call);
}

// The response or handle may be gone from the upstream already, so our copies go whatever that
// answers.
HttpResponse Gateway::delete_stored(HttpRequest& http, LazyBody body) {
  HttpResponse response;
  try {
    response = forward(http, std::move(body));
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
    services_.store.release(
        store::Key::of(store::Kind::kResponse, http.tenant,
                       round.first_round.empty() ? round.id : round.first_round));
  };
  std::ranges::for_each(telemetry_.forget_unstored(http.tenant, sender_of(http)), release);
  if (is_handle_route(http)) {
    telemetry_.forget_handle(http.tenant, id);
    if (is_confirmed)
      services_.store.release(store::Key::of(store::Kind::kHandle, http.tenant, id));
    return;
  }
  // With no keys of ours, only the provider can say that another of its keys may delete this.
  const std::vector<insight::Record> rounds = telemetry_.forget(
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
Gateway::Plan Gateway::plan(Api api, HttpRequest& http, LazyBody& body, bool was_laid_out) {
  bool is_for_us = true;
  try {
    Json& json = body.json();
    copy_into_headers(json, http.headers);
    is_for_us = has_own_fields(api, json);
    if (api == Api::kCompletions && shares_keys_) {
      // The field stays in the body, for the worker to judge.
      if (is_for_us) remove_header(http.headers, kFieldHeader);
    } else if (api == Api::kCompletions || http.path.ends_with("/cachedContents")) {
      if (is_for_us) Field(json)["reprise"].refuse("has no use on this route", Fault::kUnsupported);
    } else if (is_for_us || lays_out_ || was_laid_out ||
               (optimizes_ && api == Api::kChat && has_text(body.text, R"("defer_loading")"))) {
      return {true, backend_for(api, http, json, was_laid_out)};
    }
    return {true};
  } catch (const RequestError& error) {
    if (body.parsed.is_null() ? spells_own_key(body.text) : is_for_us) throw;
    spdlog::warn("{} goes on as it is, because {}", http.id, dump_json(error.what()));
    body.parsed = nullptr;  // A reader may have changed it halfway.
    return {};
  }
}

compose::Memory Gateway::memory_for(Api api, const HttpRequest& http, Owner holder) {
  // Stored turns are in one API's form, and signed by one provider. With no keys of ours, the
  // provider's tell users apart.
  const std::string whose = http.tenant.empty()
                                ? account_of(http)
                                : percent_decode(header_value(http.headers, kSaltHeader));
  return services_.composer.memory(
      http.tenant,
      cache_namespace_of(http.tenant, fmt::format("gateway {} {} {}", static_cast<int>(api),
                                                  upstream_.url(), whose)),
      holder);
}

std::shared_ptr<UpstreamBackend> Gateway::backend_for(Api api, const HttpRequest& http, Json& body,
                                                      bool was_laid_out) {
  compose::Memory memory = memory_for(api, http, holder_for(api, http, body));
  const bool is_resumed = api == Api::kResponses && UpstreamBackend::resume_stored(memory, body);
  const Request request = UpstreamBackend::read(api, body);
  compose::Settings settings = services_.composer.settings();
  if (!compose::Composition::is_needed(request, settings) && !has_own_fields(api, body) &&
      !is_resumed && !was_laid_out)
    return nullptr;
  return std::make_shared<UpstreamBackend>(
      api, http.id, std::exchange(body, {}), request, std::move(settings), std::move(memory),
      [this, api, http](UpstreamRequest round) { return send(api, http, std::move(round)); });
}

std::shared_ptr<UpstreamCall> Gateway::send(Api api, HttpRequest http, UpstreamRequest request) {
  const std::string first_id = http.id;
  if (!request.is_first) http.id = random_hex(http.id.size());
  if (request.is_summary) ask_for_whole_reply(http);
  if (request.is_summary && api == Api::kResponses) set_header(http.headers, kOnBehalfHeader, "1");
  CallReport report = begin_report(api, http);
  if (!request.is_first && api == Api::kResponses) report.stats.record.first_round = first_id;
  bool hides_usage = false;
  if (optimizes_) {
    const std::string model = model_of(http.path, request.body);
    optimizer_.optimize({api, model, upstream_.provider(api, model), http.tenant, report.account,
                         unix_milliseconds(), request.has_volatile_suffix},
                        request.body);
    hides_usage = Optimizer::ask_for_usage(api, request.body);
  }
  if (hides_usage || request.is_read) remove_header(http.headers, "accept-encoding");
  // The provider would answer a further request with the first one's reply.
  if (!request.is_first) remove_header(http.headers, "idempotency-key");
  report.body = {dump_json(request.body), std::move(request.body)};
  report.has_volatile_suffix = request.has_volatile_suffix;
  report.asks_to_blend = request.asks_to_blend;
  report.stats.record.layout = std::move(request.layout);
  auto call = std::make_shared<UpstreamCall>(upstream_, &telemetry_, http, std::move(report));
  if (hides_usage) call->hide_usage_chunk();
  return call;
}

}  // namespace reprise
