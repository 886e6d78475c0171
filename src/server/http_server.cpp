#include "server/http_server.h"

// With the library's 5, a burst of connections waits a second for TCP to try again.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
// An idle connection wakes this often to see whether the server is stopping.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 200000
#include <httplib.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <cerrno>
#include <future>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "protocol/errors.h"

namespace reprise {
namespace {

constexpr size_t kMaxConnections = 1024;
// Longer than clients keep an idle connection, so that we never close one as they reuse it.
constexpr time_t kKeepAliveSeconds = 120;
constexpr time_t kStallSeconds = 60;
// An oversized body is read and dropped up to this size, or its sender would see only a reset.
constexpr size_t kMaxDrainedBytes = size_t{1} << 30U;

// The library's pool can leave a new connection queued behind one that only idles.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    std::erase_if(connections_, [](const std::future<void>& connection) {
      return connection.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (connections_.size() == kMaxConnections) return false;
    connections_.push_back(std::async(std::launch::async, std::move(serve)));
    return true;
  }

  void shutdown() override { connections_.clear(); }

 private:
  std::vector<std::future<void>> connections_;  // Each waits for its thread when it is destroyed.
};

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

std::string read_body(const httplib::Request& request, const httplib::ContentReader& reader) {
  if (request.is_multipart_form_data()) {
    throw RequestError(Fault::kInvalid, "", "the request body must be JSON, and not a form");
  }
  std::string body;
  bool too_large = request.get_header_value_u64("Content-Length") > kMaxBodyBytes;
  const bool whole = reader([&](const char* data, size_t size) {
    too_large = too_large || body.size() + size > kMaxBodyBytes;
    if (!too_large) body.append(data, size);
    return true;
  });
  if (too_large) {
    throw RequestError(Fault::kTooLarge, "", "the request body is larger than the limit of {}",
                       format_size(kMaxBodyBytes));
  }
  if (!whole)
    throw RequestError(Fault::kInvalid, "", "the request body is cut short or compressed");
  return body;
}

void set_error(const httplib::Request& request, httplib::Response& response,
               const RequestError& error) {
  const bool is_anthropic =
      request.path.starts_with("/v1/messages") || request.has_header("anthropic-version");
  const std::string id = response.get_header_value("request-id");
  response.set_content(dump_json(is_anthropic ? anthropic_error(error, id) : openai_error(error)),
                       "application/json");
}

void set_reply(httplib::Response& response, HttpResponse reply) {
  response.status = 200;  // Left unset, a Range header would cut the reply.
  if (!reply.stream) {
    response.set_content(dump_json(reply.body), "application/json");
    return;
  }
  response.set_header("Cache-Control", "no-cache");
  response.set_header("X-Content-Type-Options", "nosniff");
  response.set_header("Content-Security-Policy",
                      "default-src 'self'; img-src data:; frame-ancestors 'none'");
  response.set_chunked_content_provider(
      reply.stream_type, [stream = std::move(reply.stream)](size_t, httplib::DataSink& sink) {
        stream([&](std::string_view bytes) {
          return bytes.empty() || sink.write(bytes.data(), bytes.size());
        });
        sink.done();
        return true;
      });
}

}  // namespace

struct HttpServer::State {
  explicit State(Access guard) : access(std::move(guard)) {}

  const Handler& find(const httplib::Request& request) const {
    if (!is_open) throw RequestError(Fault::kUnavailable, "", "the model is still loading");
    const std::string method = request.method == "HEAD" ? "GET" : request.method;
    std::string hint;
    for (const Route& route : routes) {
      if (route.matches(request.path) && route.method == method) return route.handler;
      if (route.matches(request.path) || route.matches("/v1" + request.path) ||
          "/v1" + route.path == request.path) {
        hint += fmt::format("{} {} {}", hint.empty() ? "; try" : " or", route.method, route.path);
      }
    }
    throw RequestError(Fault::kNotFound, "", "there is no route {} {}{}", method,
                       excerpt(request.path), hint);
  }

  bool is_public(const std::string& path) const {
    return path == "/health" || (is_open && std::ranges::any_of(routes, [&](const Route& route) {
                                   return route.is_public && route.matches(path);
                                 }));
  }

  void serve(const httplib::Request& request, httplib::Response& response,
             const httplib::ContentReader* reader) const {
    HttpRequest ours{
        random_hex(24), Clock::now(), request.path, "", "", request.is_connection_closed};
    for (const char* name : {"x-reprise-id", "x-request-id", "request-id"})
      response.set_header(name, ours.id);
    const auto refuse = [&](const RequestError& error) {
      response.status = error_status(error);
      set_error(request, response, error);
      if (request.method == "POST" && error.fault() != Fault::kClientGone) {
        spdlog::warn("{} refused with {}: {}", ours.id, response.status, dump_json(error.what()));
      }
    };
    try {
      if (!is_public(request.path) || reader != nullptr) {
        const Caller caller{request.get_header_value("Authorization"),
                            request.get_header_value("x-api-key"), request.get_header_value("Host"),
                            request.get_header_value("Origin")};
        ours.tenant = access.tenant_of(caller);
        ours.is_admin = access.is_admin(caller);
      }
      ours.user_agent = request.get_header_value("User-Agent");
      ours.query = {request.params.begin(), request.params.end()};
      if (reader != nullptr) ours.body = read_body(request, *reader);
      set_reply(response, find(request)(ours));
    } catch (const RequestError& error) {
      refuse(error);
    } catch (const std::exception& error) {
      refuse(RequestError(Fault::kInternal, "", "{}", error.what()));
    }
  }

  Access access;
  httplib::Server server;
  std::string host;
  int port = 0;
  std::vector<Route> routes;
  std::atomic<bool> is_open = false;
  std::thread listener;
};

HttpServer::HttpServer(const std::string& host, int port, Access access)
    : state_(std::make_unique<State>(std::move(access))) {
  httplib::Server& server = state_->server;
  server.new_task_queue = [] { return new ThreadPerConnection; };
  // The library's default, SO_REUSEPORT, would share a busy port silently.
  server.set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  server.set_tcp_nodelay(true);
  server.set_keep_alive_timeout(kKeepAliveSeconds).set_keep_alive_max_count(1'000'000);
  server.set_read_timeout(kStallSeconds).set_write_timeout(kStallSeconds);
  server.set_payload_max_length(kMaxDrainedBytes);

  // A request with no length has no body, but the library would read the next request as one.
  server.set_pre_routing_handler([](const httplib::Request& request, httplib::Response&) {
    if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding"))
      const_cast<httplib::Request&>(request).set_header("Content-Length", "0");
    return httplib::Server::HandlerResponse::Unhandled;
  });

  const auto plain = [this](const httplib::Request& request, httplib::Response& response) {
    state_->serve(request, response, nullptr);
  };
  const auto with_body = [this](const httplib::Request& request, httplib::Response& response,
                                const httplib::ContentReader& reader) {
    state_->serve(request, response, &reader);
  };
  server.Get(".*", plain).Delete(".*", plain).Put(".*", plain).Options(".*", plain);
  server.Post(".*", with_body).Patch(".*", with_body);
  server.set_error_handler([](const httplib::Request& request, httplib::Response& response) {
    if (!response.body.empty()) return;
    set_error(request, response,
              RequestError(Fault::kInvalid, "",
                           "{}: the request is not HTTP, or its path or a header is over 8 KiB",
                           httplib::status_message(response.status)));
  });

  errno = 0;
  state_->host = host;
  state_->port = port == 0 ? server.bind_to_any_port(host) : port;
  if (port == 0 ? state_->port < 0 : !server.bind_to_port(host, port)) {
    if (errno == EADDRINUSE) throw Error("port {} is in use; choose another with --port", port);
    const bool is_refused = errno == EACCES || errno == EADDRNOTAVAIL;
    throw Error("cannot listen on {} port {}: {}; check --host and --port", host, port,
                is_refused ? std::generic_category().message(errno) : "no such address");
  }
  state_->listener = std::thread([&server] { server.listen_after_bind(); });
  server.wait_until_ready();
}

HttpServer::~HttpServer() {
  close();
}

std::string HttpServer::url() const {
  const std::string& host = state_->host;
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + host + "]" : host, state_->port);
}

void HttpServer::route(std::string method, std::string path, Handler handler, bool is_public) {
  state_->routes.push_back({std::move(method), std::move(path), std::move(handler), is_public});
}

void HttpServer::open() {
  state_->is_open = true;
}

void HttpServer::close() {
  if (!state_->listener.joinable()) return;
  state_->server.stop();
  state_->listener.join();
}

}  // namespace reprise
