#include "routes/handles.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/size.h"
#include "base/text.h"
#include "http/request_body.h"
#include "protocol/caches.h"
#include "routes/generate.h"
#include "serving/local_request.h"

namespace reprise {
namespace {

constexpr std::string_view kOneHandle = "/v1/caches/";
constexpr size_t kMaxHandles = 1000;

std::string id_in(const HttpRequest& http) {
  return http.path.substr(kOneHandle.size());
}

// The error is the same for another tenant's handle as for one that never was.
[[noreturn]] void refuse_unknown(const std::string& id, const char* field) {
  throw RequestError(Fault::kUnknownHandle, field,
                     "there is no handle '{}'; it may have expired or been deleted", excerpt(id));
}

store::Item known(std::optional<store::Item> handle, const std::string& id,
                  const char* field = "") {
  if (!handle) refuse_unknown(id, field);
  return std::move(*handle);
}

store::Key handle_key(const std::string& tenant, std::string id) {
  return store::Key::of(store::Kind::kHandle, tenant, std::move(id));
}

// A handle's head has its `name`, `created_at` and `tokens`, and its body the request's fields.
Json described(const store::Item& handle) {
  return {{"id", handle.key.id},
          {"object", "cache"},
          {"name", handle.head.at("name")},
          {"created_at", handle.head.at("created_at")},
          {"expires_at", handle.expires},
          {"tokens", handle.head.at("tokens")}};
}

// A lifetime is never cut short by the clock's rounding.
int64_t expiry_after(int64_t seconds) {
  return unix_seconds() + seconds + 1;
}

void check_quota(const ServedModel& served, std::span<const store::Item> others, size_t tokens) {
  if (others.size() >= kMaxHandles)
    throw RequestError(Fault::kOverQuota, "", "a tenant may have {} handles", kMaxHandles);
  size_t taken = 0;
  for (const store::Item& other : others) taken += served.pins.pages_of(other.head.at("tokens"));
  if (taken + served.pins.pages_of(tokens) <= served.pins.quota_pages()) return;
  const auto size = [&](size_t pages) {
    return format_size(pages * served.runtime.geometry().page.bytes);
  };
  throw RequestError(Fault::kOverQuota, "",
                     "this handle's {} tokens would pin {}, beside {} for others, and the quota is "
                     "{}; delete one, or raise the server's --cache-pins or {}",
                     tokens, size(served.pins.pages_of(tokens)), size(taken),
                     size(served.pins.quota_pages()), served.runtime.pool_flag());
}

BuiltPrompt prompt_of(ServedModel& served, const std::string& tenant,
                      const caches::Opening& opening) {
  Conversation conversation = opening.conversation;
  conversation.handle_messages = conversation.messages.size();
  const Request request{.prompts = {std::move(conversation)}, .cache_salt = opening.cache_salt};
  conversation = std::get<Conversation>(first_prompt(served, tenant, request));
  conversation.drop_volatile_suffix();
  return served.prompts.build_opening(std::move(conversation),
                                      cache_namespace_of(tenant, opening.cache_salt));
}

// A handle from before a restart, or from another server, is pinned when it is first used here.
void keep_pinned(ServedModel& served, const std::string& tenant, const store::Item& handle) {
  if (served.pins.knows_handle(tenant, handle.key.id, handle.expires)) return;
  const caches::Opening opening = caches::read_opening(handle.body, served.defaults.images);
  Pin pin{handle.key.id, cache_namespace_of(tenant, opening.cache_salt),
          prompt_of(served, tenant, opening).tokens, handle.expires};
  // It may have been made under a larger quota, or on a smaller model.
  if (!served.pins.pin_handle(tenant, std::move(pin), unix_seconds()))
    spdlog::warn("handles: {} is over --cache-pins here, so it is not pinned", handle.key.id);
}

HttpResponse create_handle(ServedModel& served, const HttpRequest& http, const Json& json) {
  constexpr int64_t kDefaultLifetime = 3600;
  const Field body(json);
  const int64_t lifetime = body["ttl"] ? caches::read_lifetime(body["ttl"]) : kDefaultLifetime;
  const std::string name = caches::read_name(body);
  // A handle's id is its request's, so that its record can be found when it is deleted.
  store::Item handle{.key = handle_key(http.tenant, "cache_" + http.id),
                     .body = caches::content_of(json)};
  const std::string id = handle.key.id;
  const caches::Opening opening = caches::read_opening(handle.body, served.defaults.images);
  served.runtime.check_queue(http.tenant);
  const BuiltPrompt built = prompt_of(served, http.tenant, opening);
  const Tokens& tokens = built.tokens;
  handle.head = {{"name", name}, {"created_at", unix_seconds()}, {"tokens", tokens.size()}};
  constexpr size_t kImageBytes = size_t{16} << 20U;
  if (const size_t most =
          (2 * max_text_bytes(tokens.size())) + (built.images.empty() ? 0 : kImageBytes);
      dump_json(handle.body).size() > most) {
    throw RequestError(Fault::kTooLarge, "", "a handle of {} tokens may hold {} of JSON",
                       tokens.size(), format_size(most));
  }

  // Computing may take longer than the lifetime, which counts from its end.
  handle.expires = expiry_after(std::min(lifetime + kDefaultLifetime, store::kLifetime));
  served.services.store.add(handle,
                            [&](auto others) { check_quota(served, others, tokens.size()); });
  try {
    keep_pinned(served, http.tenant, handle);
    const Request request{.prompts = {tokens},
                          .max_tokens = 0,
                          .cache_salt = opening.cache_salt,
                          .owner = owner_for(id),
                          .images = built.images};
    LocalRequest(served, std::make_shared<Request>(request), origin_of(http))
        .wait(http.client_gone);
    handle = known(served.services.store.set_expiry(handle.key, expiry_after(lifetime)), id);
    keep_pinned(served, http.tenant, handle);
  } catch (const std::exception&) {
    served.pins.unpin_handle(id);
    served.services.store.set_expiry(handle.key, store::kUnstored);
    throw;
  }
  return {described(handle)};
}

HttpResponse list_handles(ServedModel& served, const HttpRequest& http, const Json& /*body*/) {
  Json data = Json::array();
  size_t pages = 0;
  for (const store::Item& handle :
       served.services.store.list(store::Shelf::of(store::Kind::kHandle, http.tenant))) {
    data.push_back(described(handle));
    pages += served.pins.pages_of(handle.head.at("tokens"));
  }
  const size_t page_bytes = served.runtime.geometry().page.bytes;
  return {{{"object", "list"},
           {"data", std::move(data)},
           {"pinned_bytes", pages * page_bytes},
           {"quota_bytes", served.pins.quota_pages() * page_bytes}}};
}

HttpResponse get_handle(store::Store& store, const HttpRequest& http) {
  return {described(known(store.find(handle_key(http.tenant, id_in(http))), id_in(http)))};
}

HttpResponse extend_handle(ServedModel& served, const HttpRequest& http, const Json& json) {
  for (const char* key : {"name", "system", "messages", "tools", "cache_salt"}) {
    if (const Field field = Field(json)[key];
        field && (field.path() != "cache_salt" || header_value(http.headers, kSaltHeader).empty()))
      field.refuse("cannot be changed; only 'ttl' can");
  }
  const int64_t expiry = expiry_after(caches::read_lifetime(Field(json)["ttl"]));
  const store::Item handle = known(
      served.services.store.set_expiry(handle_key(http.tenant, id_in(http)), expiry), id_in(http));
  keep_pinned(served, http.tenant, handle);
  return {described(handle)};
}

HttpResponse delete_handle(Eraser& eraser, const HttpRequest& http) {
  const std::string id = id_in(http);
  if (!eraser.remove(handle_key(http.tenant, id))) refuse_unknown(id, "");
  return {{{"id", id}, {"object", "cache"}, {"deleted", true}}};
}

}  // namespace

void add_handle_routes(HttpServer& server, Services& services, ModelRegistry& models,
                       Eraser& eraser) {
  server.route("POST", "/v1/caches", with_model(models, create_handle));
  // All models have the same handles, so listing them takes no model's place.
  server.route("GET", "/v1/caches", [&models](const HttpRequest& http) {
    std::optional<HttpResponse> listed;
    models.with_loaded([&](auto loaded) {
      if (!loaded.empty() && !http.query.contains("model"))
        listed = list_handles(*loaded.front(), http, {});
    });
    return listed ? std::move(*listed) : with_model(models, list_handles)(http);
  });
  server.route("GET", "/v1/caches/*", std::bind_front(get_handle, std::ref(services.store)));
  for (const char* method : {"POST", "PATCH"})
    server.route(method, "/v1/caches/*", with_model(models, extend_handle));
  server.route("DELETE", "/v1/caches/*", std::bind_front(delete_handle, std::ref(eraser)));
}

void expand_handle(ServedModel& served, const std::string& tenant, Request& request) {
  if (!request.handle) return;
  const store::Item handle = known(served.services.store.find(handle_key(tenant, *request.handle)),
                                   *request.handle, "reprise.cache");
  caches::prepend(caches::read_opening(handle.body, served.defaults.images, "reprise.cache"),
                  std::get<Conversation>(request.prompts.front()), request.cache_salt);
  keep_pinned(served, tenant, handle);
}

}  // namespace reprise
