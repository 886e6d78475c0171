#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/json.h"
#include "server/access.h"

namespace reprise {

constexpr size_t kMaxBodyBytes = size_t{32} << 20U;

struct HttpRequest {
  /// Sent back in the reply's headers.
  std::string id;
  Clock::time_point received;
  std::string path;
  std::string tenant;
  std::string body;
  /// May be called until the reply has ended.
  std::function<bool()> client_gone;
  bool is_admin = false;
  std::string user_agent;
  std::multimap<std::string, std::string> query;
};

struct HttpResponse {
  /// Sends bytes at once. False if the client has gone.
  using Send = std::function<bool(std::string_view bytes)>;

  Json body;
  /// If set, the reply is what this sends, after the handler has returned.
  std::function<void(const Send& send)> stream;
  const char* stream_type = "text/event-stream";

  static HttpResponse text(std::string content, const char* type) {
    return {{}, [own = std::move(content)](const Send& send) { send(own); }, type};
  }
};

/// JSON over HTTP, with a thread for each connection. A RequestError from a handler, and every
/// other failure, is answered in the error shape of the client's API.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest& request)>;

  /// Listens at once, on any free port if `port` is 0. Throws Error if it cannot. `access` guards
  /// every route that is not public.
  HttpServer(const std::string& host, int port, Access access);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  std::string url() const;

  /// A path that ends in `*` takes any rest. Routes are added before `open`.
  void route(std::string method, std::string path, Handler handler, bool is_public = false);
  /// Until this is called, every request is answered 503.
  void open();
  /// Stops listening, and waits for the replies under way.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise
