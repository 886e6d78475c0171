#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "http/server.h"

namespace reprise {

/// A reply as it is sent, but for the headers that frame it.
struct WireReply {
  int status;
  Headers headers;
  std::string body;
  /// If set, it sends the body. If it throws, the connection is cut.
  std::function<void(const HttpResponse::Send& send)> stream;
};

/// HTTP/1.1 on a port. A connection has a thread only while one of its requests is answered.
/// Destroying it waits for the replies under way.
class HttpListener {
 public:
  /// Sees a request before its body is read, and returns the most bytes that the body may have. It
  /// must not block, and refuses the request by throwing RequestError.
  using Admit = std::function<size_t(HttpRequest& request)>;
  /// May block. A `refusal` is the RequestError of a request that was not admitted or read.
  using Answer = std::function<WireReply(HttpRequest& request, const std::exception_ptr& refusal)>;

  /// Listens at once, on any free port if `port` is 0. Throws Error if it cannot.
  HttpListener(const std::string& host, int port, Admit admit, Answer answer);
  ~HttpListener();

  int port() const;
  size_t open_requests() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise
