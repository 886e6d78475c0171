#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/headers.h"
#include "base/json.h"
#include "http/access.h"

namespace reprise {

constexpr size_t kMaxBodyBytes = size_t{32} << 20U;
/// Where a model reads images.
constexpr size_t kMaxImageBodyBytes = size_t{256} << 20U;
/// Of a body that a gateway only passes on, such as a file.
constexpr size_t kMaxForwardedBytes = size_t{512} << 20U;

/// Has our key at a gateway, where `Authorization` is the provider's.
constexpr const char* kGatewayKeyHeader = "x-reprise-key";

struct HttpRequest {
  /// Sent back in the reply's headers.
  std::string id;
  Clock::time_point received;
  std::string path;
  std::string tenant;
  std::string body;
  /// Also true once the client's key is revoked. May be called until the reply has ended.
  std::function<bool()> client_gone;
  bool is_admin = false;
  /// It has no right to more than what is public.
  bool is_stranger = false;
  Headers headers;
  std::multimap<std::string, std::string> query;
  std::string method;
  /// The path and the query, as they were sent.
  std::string target;
  /// Whether a reload has taken the caller's key away since.
  std::function<bool()> is_revoked = [] { return false; };
};

struct HttpResponse {
  /// Sends bytes at once. False if the client has gone.
  using Send = std::function<bool(std::string_view bytes)>;

  Json body;
  /// If set, the reply is what this sends, after the handler has returned. If it throws, the
  /// connection is cut.
  std::function<void(const Send& send)> stream;
  const char* stream_type = "text/event-stream";
  int status = 200;
  Headers headers;
  /// Is set for another server's reply, which gets no header but those above and our id. Without a
  /// stream, this is its body.
  std::optional<std::string> relayed;

  static HttpResponse text(std::string content, const char* type) {
    return {{}, [own = std::move(content)](const Send& send) { send(own); }, type};
  }
};

/// JSON over HTTP. A handler and its stream have a thread to themselves. A RequestError from a
/// handler, and every other failure, is answered in the error shape of the client's API.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest& request)>;

  /// Listens at once, on any free port if `port` is 0. Throws Error if it cannot. `access` guards
  /// every route that is not public, and must outlive this.
  HttpServer(const std::string& host, int port, const Access& access);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  std::string url() const;

  /// A path that ends in `*` takes any rest. Routes are added before `open`.
  void route(std::string method, std::string path, Handler handler, bool is_public = false);
  /// Is called before any route's handler, and refuses a request by throwing RequestError.
  void screen_with(std::function<void(const HttpRequest& request)> screen);
  /// For all requests that no route takes. The handler may take from them. Unless the upstream
  /// `shares_keys` with us, ours counts only in its own header.
  void forward_the_rest(std::function<HttpResponse(HttpRequest& request)> handler,
                        bool shares_keys);
  /// In place of `kMaxBodyBytes`.
  void take_bodies_of(size_t bytes);
  /// Until this is called, every request is answered 503.
  void open();
  /// From now on too, while those that are open go on.
  void drain();
  size_t open_requests() const;
  /// Stops listening, and waits for the replies under way.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise
