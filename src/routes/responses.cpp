#include "routes/responses.h"

#include <functional>
#include <memory>
#include <utility>

#include "base/text.h"
#include "http/request_body.h"
#include "protocol/responses_reply.h"
#include "protocol/responses_request.h"
#include "routes/generate.h"
#include "routes/handles.h"
#include "serving/local_request.h"
#include "store/pending_response.h"

namespace reprise {
namespace {

constexpr std::string_view kOneResponse = "/v1/responses/";

// The error is the same for another tenant's response as for one that never was.
[[noreturn]] void refuse_response(Fault fault, const std::string& field, const std::string& id) {
  throw RequestError(fault, field,
                     "there is no stored response '{}'; it may have expired or been deleted, or "
                     "'store' was false",
                     excerpt(id));
}

store::Key response_key(const std::string& tenant, std::string id) {
  return store::Key::of(store::Kind::kResponse, tenant, std::move(id));
}

// All input and output of the conversation that ends with a stored response.
std::optional<Json> conversation_items(store::Store& store, const store::Key& key) {
  std::optional<std::vector<Json>> turns = store.history(key);
  if (!turns) return std::nullopt;
  Json items = Json::array();
  for (Json& turn : *turns) {
    for (const char* part : {"input", "output"}) {
      for (Json& item : turn.at(part)) items.push_back(std::move(item));
    }
  }
  return items;
}

// Null for a request that is not to be stored and repeats no stored response.
std::shared_ptr<PendingResponse> begin_response(store::Store& store, const HttpRequest& http,
                                                const Json& body, Request& request) {
  std::string parent = member_or<std::string>(body, "previous_response_id", "");
  const bool repeats = !parent.empty() || !header_value(http.headers, kOnBehalfHeader).empty();
  if (!is_listed(request.owner) && !repeats) return nullptr;
  return std::make_shared<PendingResponse>(store, response_key(http.tenant, "resp_" + http.id),
                                           std::move(parent), request);
}

Json stored_item(ServedModel& served, const std::string& tenant, const Field& reference) {
  if (const auto stored = served.services.store.find(
          response_key(tenant, responses::response_of_item(reference.text())))) {
    for (const Json& item : stored->head.at("output")) {
      if (item.at("id") == reference.json()) return item;
    }
  }
  reference.refuse("is not an item of a stored response");
}

HttpResponse create_response(ServedModel& served, const HttpRequest& http, Json& body) {
  const std::string recorded = body_to_record(served, body);  // Before reading changes it.
  const auto request = std::make_shared<Request>(read_responses_request(served, http.tenant, body));
  const std::shared_ptr pending = begin_response(served.services.store, http, body, *request);
  responses::Keep keep;
  if (is_listed(request->owner)) {
    keep = [pending, input = body["input"]](const Json& response) {
      return pending->keep(input, response);
    };
  }
  const std::shared_ptr writer =
      responses::make_writer(*request, body, reply_head(served, http), std::move(keep));
  HttpResponse response = generate(served, http, body, recorded, request, writer);
  if (response.stream) {
    response.stream = [pending, stream = std::move(response.stream)](
                          const HttpResponse::Send& send) { stream(send); };
  }
  return response;
}

HttpResponse compact_input(ServedModel& served, const HttpRequest& http, Json& body) {
  const auto request = std::make_shared<Request>(read_responses_request(served, http.tenant, body));
  request->layout.compaction = {Compaction::Mode::kNow};
  const std::shared_ptr pending = begin_response(served.services.store, http, body, *request);
  LocalRequest running(served, request, origin_of(http));
  running.wait(http.client_gone);
  return {responses::compacted(reply_head(served, http), running.replies().front().parts.front(),
                               running.usage())};
}

HttpResponse count_response_input(ServedModel& served, const HttpRequest& http, Json& body) {
  const Request request = read_responses_request(served, http.tenant, body);
  return {
      {{"object", "response.input_tokens"}, {"input_tokens", count_tokens(served, http, request)}}};
}

HttpResponse get_response(store::Store& store, const HttpRequest& http) {
  const std::string id = http.path.substr(kOneResponse.size());
  if (id.find('/') != std::string::npos)
    throw RequestError(Fault::kNotFound, "", "there is no route GET {}", excerpt(http.path));
  std::optional<store::Item> stored = store.find(response_key(http.tenant, id));
  if (!stored) refuse_response(Fault::kUnknownResponse, "", id);
  return {std::move(stored->head)};
}

HttpResponse delete_response(Eraser& eraser, const HttpRequest& http) {
  const std::string id = http.path.substr(kOneResponse.size());
  if (!eraser.remove(response_key(http.tenant, id)))
    refuse_response(Fault::kUnknownResponse, "", id);
  return {{{"id", id}, {"object", "response.deleted"}, {"deleted", true}}};
}

}  // namespace

void add_response_routes(HttpServer& server, Services& services, ModelRegistry& models,
                         Eraser& eraser) {
  server.route("POST", "/v1/responses", with_model(models, create_response));
  server.route("POST", "/v1/responses/input_tokens", with_model(models, count_response_input));
  server.route("POST", "/v1/responses/compact", with_model(models, compact_input));
  server.route("GET", "/v1/responses/*", std::bind_front(get_response, std::ref(services.store)));
  server.route("DELETE", "/v1/responses/*", std::bind_front(delete_response, std::ref(eraser)));
}

Request read_responses_request(ServedModel& served, const std::string& tenant, Json& body) {
  Json& items = responses::input_items(body);
  for (size_t i = 0; i < items.size(); ++i) {
    if (member(items[i], "type") == "item_reference" ||
        (items[i].size() == 1 && items[i].contains("id")))
      items[i] = stored_item(served, tenant, Field(body)["input"].at(i)["id"]);
  }
  std::optional<Json> earlier = Json::array();
  if (const Field previous = Field(body)["previous_response_id"]) {
    earlier = conversation_items(served.services.store, response_key(tenant, previous.text()));
    if (!earlier) refuse_response(Fault::kUnknownPrevious, previous.path(), previous.text());
  }
  Request request = responses::read_request(body, *earlier, served.defaults);
  expand_handle(served, tenant, request);
  return request;
}

}  // namespace reprise
