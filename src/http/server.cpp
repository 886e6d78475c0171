#include "http/server.h"

// With the library's 5, a burst of connections waits a second for TCP to try again.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
// An idle connection wakes this often to see whether the server is stopping.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 200000

// The library percent-decodes the values of headers, which would change those that a gateway passes
// on. Of its calls, only that one has a string that fits this overload better than its own.
#include <string>
namespace httplib {
inline std::string decode_path_component(std::string& value) {
  return value;
}
}  // namespace httplib

#include <httplib.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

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
#include "http/envelope.h"
#include "protocol/api.h"
#include "protocol/errors.h"

namespace reprise {
namespace {

// Longer than clients keep an idle connection, so that we never close one as they reuse it.
constexpr time_t kKeepAliveSeconds = 120;
constexpr time_t kStallSeconds = 60;
// An oversized body is read and dropped up to this size, or its sender would see only a reset.
constexpr size_t kMaxDrainedBytes = size_t{1} << 30U;

// Raises the process's limit on open files, which is usually 1,024. A gateway's stream takes four.
size_t make_room_for_connections() {
  rlimit files{};
  // Some versions of macOS refuse more than the first.
  for (const rlim_t wanted : {10'240, 40'000}) {
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, wanted));
    setrlimit(RLIMIT_NOFILE, &files);
  }
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(files.rlim_cur / 4, 10'000);
}

// The library's pool can leave a new connection queued behind one that only idles.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  // If `push_back` threw, the listener would wait in the future's destructor.
  ThreadPerConnection() { connections_.reserve(max_connections_); }

  bool enqueue(std::function<void()> serve) override {
    std::erase_if(connections_, [](const std::future<void>& connection) {
      return connection.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (connections_.size() == max_connections_) return false;
    try {
      connections_.push_back(std::async(std::launch::async, std::move(serve)));
    } catch (const std::exception& error) {
      if (!std::exchange(is_refusing_, true))
        spdlog::warn("connections past {} are refused, because no thread can be started: {}",
                     connections_.size(), error.what());
      return false;
    }
    is_refusing_ = false;
    return true;
  }

  void shutdown() override { connections_.clear(); }

 private:
  size_t max_connections_ = make_room_for_connections();
  std::vector<std::future<void>> connections_;  // Each waits for its thread when it is destroyed.
  bool is_refusing_ = false;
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

// The library reads a form, a compressed body and a range by itself, and takes the next request for
// the body of one that has no length. It has no setting for these, so the request is changed.
Headers take_headers(const httplib::Request& request) {
  auto& own = const_cast<httplib::Request&>(request);
  for (const auto& [name, alias] : kAliasedHeaders) {
    if (own.has_header(kEnvelopeHeader) && own.has_header(alias) && !own.has_header(name))
      own.set_header(name, own.get_header_value(alias));
  }
  Headers headers;
  for (const auto& [name, value] : request.headers) headers.emplace_back(lowercase(name), value);
  own.headers.erase("Content-Type");
  own.headers.erase("Content-Encoding");
  own.ranges.clear();
  if (!own.has_header("Content-Length") && !own.has_header("Transfer-Encoding"))
    own.set_header("Content-Length", "0");
  return headers;
}

std::string read_body(const httplib::Request& request, const httplib::ContentReader& reader,
                      size_t most) {
  std::string body;
  const size_t announced = request.get_header_value_u64("Content-Length");
  bool too_large = announced > most;
  body.reserve(std::min(announced, kMaxBodyBytes));
  const bool whole = reader([&](const char* data, size_t size) {
    too_large = too_large || body.size() + size > most;
    if (!too_large) body.append(data, size);
    return true;
  });
  if (too_large) {
    throw RequestError(Fault::kTooLarge, "", "the request body is larger than the limit of {}",
                       format_size(most));
  }
  if (!whole) throw RequestError(Fault::kInvalid, "", "the request body is cut short");
  return body;
}

void require_plain_body(const Headers& headers) {
  if (header_value(headers, "content-type").starts_with("multipart/"))
    throw RequestError(Fault::kInvalid, "", "the request body must be JSON, and not a form");
  if (const std::string coding = header_value(headers, "content-encoding");
      !coding.empty() && coding != "identity")
    throw RequestError(Fault::kInvalid, "", "the request body must not be compressed");
}

void set_error(const httplib::Request& request, std::string_view path, httplib::Response& response,
               const RequestError& error) {
  Json body = openai_error(error);
  if (path.starts_with("/v1/messages") || request.has_header("anthropic-version")) {
    body = anthropic_error(error, response.get_header_value("request-id"));
  } else if (api_of(path) == Api::kGemini || request.has_header("x-goog-api-key")) {
    body = gemini_error(error);
  }
  response.set_content(dump_json(body), "application/json");
}

void set_relayed_headers(httplib::Response& response, const Headers& headers) {
  response.headers.erase("request-id");
  response.headers.erase("server");
  if (!header_value(headers, "x-request-id").empty()) response.headers.erase("x-request-id");
  for (const auto& [name, value] : headers) {
    if (name != "x-reprise-id") response.set_header(name, value);
  }
}

void set_reply(httplib::Response& response, HttpResponse reply,
               const std::function<bool()>& is_revoked) {
  response.status = reply.status;
  if (reply.relayed) {
    set_relayed_headers(response, reply.headers);
    response.body = std::move(*reply.relayed);
  } else if (reply.stream) {
    response.set_header("Cache-Control", "no-cache");
    response.set_header("X-Content-Type-Options", "nosniff");
    response.set_header("Content-Security-Policy",
                        "default-src 'self'; img-src data:; frame-ancestors 'none'");
    response.set_header("Content-Type", reply.stream_type);
  } else {
    response.set_content(dump_json(reply.body), "application/json");
  }
  if (!reply.relayed) response.headers.insert(reply.headers.begin(), reply.headers.end());
  if (!reply.stream) return;
  const std::string type = response.get_header_value("Content-Type", "application/octet-stream");
  response.headers.erase("Content-Type");
  response.set_chunked_content_provider(
      type, [stream = std::move(reply.stream), is_revoked](size_t, httplib::DataSink& sink) {
        try {
          stream([&](std::string_view bytes) {
            return !is_revoked() && (bytes.empty() || sink.write(bytes.data(), bytes.size()));
          });
        } catch (const std::exception&) {
          return false;
        }
        if (is_revoked()) return false;
        sink.done();
        return true;
      });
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
      if (route.matches(request.path) || route.matches("/v1" + request.path) ||
          "/v1" + route.path == request.path) {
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

  // Returns a test of whether the caller's key has been revoked since.
  std::function<bool()> identify(HttpRequest& http) const {
    const auto header = [&](const char* name) { return header_value(http.headers, name); };
    Caller caller{header("authorization"), header("x-api-key"), header("host"), header("origin")};
    if ((is_forwarded(http.path) && !shares_keys) || !header(kGatewayKeyHeader).empty())
      caller = {"", header(kGatewayKeyHeader), caller.host, caller.origin, "x-reprise-key: KEY"};
    try {
      http.tenant = access.tenant_of(caller);
      http.is_admin = access.is_admin(caller);
      return access.revocation_test(caller, http.tenant);
    } catch (const RequestError&) {
      http.is_stranger = true;
      const bool is_public = http.path == "/health" || has_route(http.path, [](const Route& route) {
                               return route.is_public;
                             });
      if (!is_public || (http.method != "GET" && http.method != "HEAD")) throw;
    }
    return [] { return false; };
  }

  void serve(const httplib::Request& request, httplib::Response& response,
             const httplib::ContentReader* reader) {
    // The request counts until the reply is sent, when the library drops the response.
    ++open_requests;
    response.user_data.set("open",
                           std::shared_ptr<void>(nullptr, [this](void*) { --open_requests; }));
    HttpRequest ours{.id = random_hex(24),
                     .received = Clock::now(),
                     .path = request.path,
                     .headers = take_headers(request),
                     .query = {request.params.begin(), request.params.end()},
                     .method = request.method,
                     .target = request.target};
    for (const char* name : {"x-reprise-id", "x-request-id", "request-id"})
      response.set_header(name, ours.id);
    if (!is_open || !forward) response.set_header("Server", "reprise");
    const auto refuse = [&](const RequestError& error) {
      response.status = error_status(error);
      set_error(request, ours.path, response, error);
      if (error.fault() == Fault::kQueueFull || error.fault() == Fault::kUnavailable)
        response.set_header("Retry-After", "2");
      if (request.method == "POST" && error.fault() != Fault::kClientGone) {
        spdlog::warn("{} refused with {}: {}", ours.id, response.status, dump_json(error.what()));
      }
    };
    std::function<bool()> is_revoked;
    try {
      is_revoked = identify(ours);
      ours.client_gone = [is_revoked, is_closed = request.is_connection_closed] {
        return is_revoked() || is_closed();
      };
      // A gateway before a reprise reads a body as that would, since an envelope holds only text.
      const bool forwards = is_forwarded(request.path) && !shares_keys;
      const size_t most = has_envelope(ours) ? kMaxEnvelopeBytes : kMaxBodyBytes;
      if (reader != nullptr)
        ours.body = read_body(request, *reader, forwards ? kMaxForwardedBytes : most);
      if (reader != nullptr && !forwards) require_plain_body(ours.headers);
      if (has_envelope(ours)) open_envelope(ours);
      const Route* route = find(ours);
      if (screen) screen(ours);
      set_reply(response, route != nullptr ? route->handler(ours) : forward(ours), is_revoked);
    } catch (const RequestError& error) {
      if (error.fault() == Fault::kClientGone && is_revoked()) {
        refuse(RequestError(Fault::kUnauthenticated, "", "the API key has been revoked"));
      } else {
        refuse(error);
      }
    } catch (const std::exception& error) {
      refuse(RequestError(Fault::kInternal, "", "{}", error.what()));
    }
  }

  const Access& access;
  httplib::Server server;
  std::string host;
  int port = 0;
  std::vector<Route> routes;
  std::function<HttpResponse(HttpRequest&)> forward;
  std::function<void(const HttpRequest&)> screen;
  bool shares_keys = false;
  std::atomic<bool> is_open = false;
  std::atomic<bool> is_draining = false;
  std::atomic<size_t> open_requests = 0;
  std::thread listener;
};

HttpServer::HttpServer(const std::string& host, int port, const Access& access)
    : state_(std::make_unique<State>(access)) {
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

  const auto plain = [this](const httplib::Request& request, httplib::Response& response) {
    state_->serve(request, response, nullptr);
  };
  const auto with_body = [this](const httplib::Request& request, httplib::Response& response,
                                const httplib::ContentReader& reader) {
    state_->serve(request, response, &reader);
  };
  server.Get(".*", plain).Options(".*", plain);
  server.Post(".*", with_body).Patch(".*", with_body).Put(".*", with_body).Delete(".*", with_body);
  server.set_error_handler([](const httplib::Request& request, httplib::Response& response) {
    if (response.has_header("x-reprise-id")) return;
    set_error(request, request.path, response,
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
  return state_->open_requests;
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
