#include "server/responses.h"

#include <spdlog/spdlog.h>

#include <memory>
#include <utility>

#include "base/text.h"
#include "protocol/responses_reply.h"
#include "protocol/responses_request.h"
#include "server/answer.h"
#include "server/exchange.h"
#include "server/request_body.h"

namespace reprise {
namespace {

constexpr std::string_view kOneResponse = "/v1/responses/";

// The same for another tenant's response as for one that never was.
[[noreturn]] void refuse_response(Fault fault, const std::string& field, const std::string& id) {
  throw RequestError(fault, field,
                     "there is no stored response '{}'; it may have expired or been deleted, or "
                     "'store' was false",
                     excerpt(id));
}

}  // namespace

Responses::Responses(const std::filesystem::path& cache_folder, LocalModel& local, Handles& handles)
    : local_(local), handles_(handles), store_(cache_folder, local.shared) {}

void Responses::add_routes(HttpServer& server) {
  server.route("POST", "/v1/responses", [this](const HttpRequest& http) { return create(http); });
  server.route("POST", "/v1/responses/input_tokens", [this](const HttpRequest& http) {
    Json body = request_body(http);
    return HttpResponse{{{"object", "response.input_tokens"},
                         {"input_tokens", count_tokens(local_, http, read(http.tenant, body))}}};
  });
  server.route("POST", "/v1/responses/compact",
               [this](const HttpRequest& http) { return HttpResponse{compact(http)}; });
  server.route("GET", "/v1/responses/*",
               [this](const HttpRequest& http) { return HttpResponse{retrieve(http)}; });
  server.route("DELETE", "/v1/responses/*",
               [this](const HttpRequest& http) { return HttpResponse{remove(http)}; });
}

Request Responses::read(const std::string& tenant, Json& body) {
  Json& items = responses::input_items(body);
  for (size_t i = 0; i < items.size(); ++i) {
    if (member(items[i], "type") == "item_reference" ||
        (items[i].size() == 1 && items[i].contains("id")))
      items[i] = stored_item(tenant, Field(body)["input"].at(i)["id"]);
  }
  std::optional<Json> earlier = Json::array();
  if (const Field previous = Field(body)["previous_response_id"]) {
    earlier = store_.history(tenant, previous.text());
    if (!earlier) refuse_response(Fault::kUnknownPrevious, previous.path(), previous.text());
  }
  Request request = responses::read_request(body, *earlier, local_.model.sampling);
  handles_.expand(tenant, request);
  return request;
}

HttpResponse Responses::create(const HttpRequest& http) {
  Json body = request_body(http);
  const auto request = std::make_shared<Request>(read(http.tenant, body));
  responses::Keep keep;
  if (const Field store = Field(body)["store"]; !store || store.flag()) {
    keep = [this, tenant = http.tenant, input = body["input"]](const Json& response) {
      try {
        store_.add(tenant, input, response);
        return true;
      } catch (const std::exception& error) {
        spdlog::warn("responses: one is not stored: {}", error.what());
        return false;
      }
    };
  }
  const std::shared_ptr writer =
      responses::make_writer(*request, body, reply_head(local_, http), std::move(keep));
  return answer(local_, http, body, request, writer);
}

Json Responses::compact(const HttpRequest& http) {
  Json body = request_body(http);
  const auto request = std::make_shared<Request>(read(http.tenant, body));
  request->layout.compaction = {Compaction::Mode::kNow};
  Exchange exchange(local_, request, http);
  exchange.wait(http.client_gone);
  return responses::compacted(reply_head(local_, http), exchange.replies().front().parts.front(),
                              exchange.usage());
}

Json Responses::retrieve(const HttpRequest& http) {
  const std::string id = http.path.substr(kOneResponse.size());
  if (id.find('/') != std::string::npos)
    throw RequestError(Fault::kNotFound, "", "there is no route GET {}", excerpt(http.path));
  std::optional<Json> stored = store_.find(http.tenant, id);
  if (!stored) refuse_response(Fault::kUnknownResponse, "", id);
  return std::move(*stored);
}

Json Responses::remove(const HttpRequest& http) {
  const std::string id = http.path.substr(kOneResponse.size());
  if (!store_.remove(http.tenant, id)) refuse_response(Fault::kUnknownResponse, "", id);
  return {{"id", id}, {"object", "response.deleted"}, {"deleted", true}};
}

Json Responses::stored_item(const std::string& tenant, const Field& reference) {
  if (const auto stored = store_.find(tenant, responses::response_of_item(reference.text()))) {
    for (const Json& item : stored->at("output")) {
      if (item.at("id") == reference.json()) return item;
    }
  }
  reference.refuse("is not an item of a stored response");
}

}  // namespace reprise
