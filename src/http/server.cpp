#include "http/server.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "http/envelope.h"
#include "http/listener.h"
#include "protocol/api.h"
#include "protocol/errors.h"

namespace reprise {
namespace {

struct Route {
  std::string method;
  std::string path;
  HttpServer::Handler handler;
  bool is_public = false;

  bool matches(std::string_view requested) const {
    if (!path.ends_with('*')) return requested == path;
    return requested.starts_with(std::string_view(path).substr(0, path.size() - 1));
  }
};

void require_plain_body(const Headers& headers) {
  if (header_value(headers, "content-type").starts_with("multipart/"))
    throw RequestError(Fault::kInvalid, "", "the request body must be JSON, and not a form");
  if (const std::string coding = header_value(headers, "content-encoding");
      !coding.empty() && coding != "identity")
    throw RequestError(Fault::kInvalid, "", "the request body must not be compressed");
}

HttpResponse error_response(const HttpRequest& http, const RequestError& error) {
  if (error.fault() == Fault::kClientGone && http.is_revoked())
    return error_response(http, {Fault::kUnauthenticated, "", "the API key has been revoked"});
  const auto has = [&](const char* name) { return !header_value(http.headers, name).empty(); };
  HttpResponse response{.body = openai_error(error), .status = error_status(error)};
  if (http.path.starts_with("/v1/messages") || has("anthropic-version")) {
    response.body = anthropic_error(error, http.id);
  } else if (api_of(http.path) == Api::kGemini || has("x-goog-api-key")) {
    response.body = gemini_error(error);
  }
  if (error.fault() == Fault::kQueueFull || error.fault() == Fault::kUnavailable)
    response.headers = {{"retry-after", "2"}};
  if (http.method == "POST" && error.fault() != Fault::kClientGone)
    spdlog::warn("{} refused with {}: {}", http.id, response.status, dump_json(error.what()));
  return response;
}

WireReply wire_reply(const HttpRequest& http, HttpResponse response) {
  WireReply reply{response.status, std::move(response.headers)};
  Headers& headers = reply.headers;
  set_header(headers, "x-reprise-id", http.id);
  if (header_value(headers, "x-request-id").empty()) set_header(headers, "x-request-id", http.id);
  if (!response.relayed) headers.emplace_back("request-id", http.id);
  if (response.relayed) {
    reply.body = std::move(*response.relayed);
  } else if (response.stream) {
    headers.emplace_back("cache-control", "no-cache");
    headers.emplace_back("x-content-type-options", "nosniff");
    headers.emplace_back("content-security-policy",
                         "default-src 'self'; img-src data:; frame-ancestors 'none'");
    headers.emplace_back("content-type", response.stream_type);
  } else {
    headers.emplace_back("content-type", "application/json");
    reply.body = dump_json(response.body);
  }
  if (!response.stream) return reply;
  reply.stream = [stream = std::move(response.stream), &http](const HttpResponse::Send& send) {
    stream([&](std::string_view bytes) { return !http.is_revoked() && send(bytes); });
    if (http.is_revoked()) throw Error("the API key has been revoked");
  };
  return reply;
}

}  // namespace

struct HttpServer::State {
  explicit State(const Access& guard) : access(guard) {}

  // Null for a request that is forwarded.
  const Route* find(const HttpRequest& request) const {
    if (!is_open) throw RequestError(Fault::kUnavailable, "", "the model is still loading");
    const std::string method = request.method == "HEAD" ? "GET" : request.method;
    // A router still has to see the load of a server that is finishing.
    if (is_draining && request.path != "/metrics")
      throw RequestError(Fault::kUnavailable, "", "the server is stopping");
    std::string hint;
    for (const Route& route : routes) {
      if (route.matches(request.path) && route.method == method) return &route;
      if (route.matches(request.path)) {
        hint += fmt::format("{} {} {}", hint.empty() ? "; try" : " or", route.method, route.path);
      }
    }
    if (is_forwarded(request.path)) return nullptr;
    throw RequestError(Fault::kNotFound, "", "there is no route {} {}{}", method,
                       excerpt(request.path), hint);
  }

  template <class Test>
  bool has_route(const std::string& path, Test test) const {
    return is_open && std::ranges::any_of(routes, [&](const Route& route) {
             return route.matches(path) && test(route);
           });
  }

  bool is_forwarded(const std::string& path) const {
    return is_open && forward && !has_route(path, [](const Route&) { return true; });
  }

  // A base URL may have `/v1` or lack it. What a gateway passes on stays as it is.
  void settle_version(std::string& path) const {
    const auto exists = [&](const std::string& each) {
      return has_route(each, [](const Route&) { return true; });
    };
    if (!is_open || forward || exists(path)) return;
    const std::string other = path.starts_with("/v1/") ? path.substr(3) : "/v1" + path;
    if (other != "/" && exists(other)) path = other;
  }

  // A browser asks this, with no key, before it lets a page make a request.
  bool is_allowed_preflight(const HttpRequest& http) const {
    return http.method == "OPTIONS" && access.allows_origin(header_value(http.headers, "origin"));
  }

  void add_cors_headers(const HttpRequest& http, Headers& headers) const {
    const std::string origin = header_value(http.headers, "origin");
    if (!access.allows_origin(origin)) return;
    set_header(headers, "access-control-allow-origin", origin);
    set_header(headers, "access-control-expose-headers", "*");
    headers.emplace_back("vary", "origin");
    if (!is_allowed_preflight(http)) return;
    headers.emplace_back("access-control-allow-methods", "*");
    // A wildcard would leave `Authorization` out.
    headers.emplace_back("access-control-allow-headers", "*, authorization");
    headers.emplace_back("access-control-allow-private-network", "true");
    headers.emplace_back("access-control-max-age", "600");
  }

  void identify(HttpRequest& http) const {
    const auto header = [&](const char* name) { return header_value(http.headers, name); };
    Caller caller{header("authorization"), header("x-api-key"), header("host"), header("origin")};
    if (passes_body_on(http) || !header(kGatewayKeyHeader).empty())
      caller = {"", header(kGatewayKeyHeader), caller.host, caller.origin, "x-reprise-key: KEY"};
    try {
      http.tenant = access.tenant_of(caller);
      http.is_admin = access.is_admin(caller);
      http.is_revoked = access.revocation_test(caller, http.tenant);
    } catch (const RequestError&) {
      http.is_stranger = true;
      const bool is_public = http.path == "/health" || has_route(http.path, [](const Route& route) {
                               return route.is_public;
                             });
      if (!is_public || (http.method != "GET" && http.method != "HEAD")) throw;
    }
  }

  // A gateway before a reprise reads a body as that would, since an envelope holds only text.
  bool passes_body_on(const HttpRequest& http) const {
    return is_forwarded(http.path) && !shares_keys;
  }

  size_t admit(HttpRequest& http) const {
    for (const auto& [name, alias] : kAliasedHeaders) {
      const std::string value = header_value(http.headers, alias);
      if (has_envelope(http) && !value.empty() && header_value(http.headers, name).empty())
        set_header(http.headers, name, value);
    }
    if (is_allowed_preflight(http)) return 0;
    settle_version(http.path);
    identify(http);
    http.client_gone = [is_revoked = http.is_revoked, is_closed = http.client_gone] {
      return is_revoked() || is_closed();
    };
    if (passes_body_on(http)) return kMaxForwardedBytes;
    return has_envelope(http) ? kMaxEnvelopeBytes : most_body_bytes.load();
  }

  HttpResponse dispatch(HttpRequest& http) const {
    if (is_allowed_preflight(http)) return {.status = 204, .relayed = ""};
    if (!http.body.empty() && !passes_body_on(http)) require_plain_body(http.headers);
    if (has_envelope(http)) open_envelope(http);
    const Route* route = find(http);
    if (screen) screen(http);
    return route != nullptr ? route->handler(http) : forward(http);
  }

  WireReply answer(HttpRequest& http, const std::exception_ptr& refusal) const {
    WireReply reply;
    try {
      if (refusal) std::rethrow_exception(refusal);
      reply = wire_reply(http, dispatch(http));
    } catch (const RequestError& error) {
      reply = wire_reply(http, error_response(http, error));
    } catch (const std::exception& error) {
      reply = wire_reply(http, error_response(http, {Fault::kInternal, "", "{}", error.what()}));
    }
    add_cors_headers(http, reply.headers);
    if (!is_open || !forward) reply.headers.emplace_back("server", "reprise");
    return reply;
  }

  const Access& access;
  std::string url;
  std::vector<Route> routes;
  std::function<HttpResponse(HttpRequest&)> forward;
  std::function<void(const HttpRequest&)> screen;
  bool shares_keys = false;
  std::atomic<size_t> most_body_bytes = kMaxBodyBytes;
  std::atomic<bool> is_open = false;
  std::atomic<bool> is_draining = false;
  std::optional<HttpListener> listener;
};

HttpServer::HttpServer(const std::string& host, int port, const Access& access)
    : state_(std::make_unique<State>(access)) {
  state_->listener.emplace(host, port, std::bind_front(&State::admit, state_.get()),
                           std::bind_front(&State::answer, state_.get()));
  const bool is_ipv6 = host.find(':') != std::string::npos;
  state_->url =
      fmt::format("http://{}:{}", is_ipv6 ? "[" + host + "]" : host, state_->listener->port());
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  return state_->url;
}

void HttpServer::route(std::string method, std::string path, Handler handler, bool is_public) {
  state_->routes.push_back({std::move(method), std::move(path), std::move(handler), is_public});
}

void HttpServer::screen_with(std::function<void(const HttpRequest&)> screen) {
  state_->screen = std::move(screen);
}

void HttpServer::forward_the_rest(std::function<HttpResponse(HttpRequest&)> handler,
                                  bool shares_keys) {
  state_->forward = std::move(handler);
  state_->shares_keys = shares_keys;
}

void HttpServer::drain() {
  state_->is_draining = true;
}

size_t HttpServer::open_requests() const {
  return state_->listener ? state_->listener->open_requests() : 0;
}

void HttpServer::take_bodies_of(size_t bytes) {
  state_->most_body_bytes = bytes;
}

void HttpServer::open() {
  state_->is_open = true;
}

void HttpServer::close() {
  state_->listener.reset();
}

}  // namespace reprise
