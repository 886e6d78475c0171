// HTTP calls as a proxy makes them: nothing is added, followed, decoded or tried again.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/headers.h"
#include "base/http_client.h"

namespace reprise {

class NetworkStall : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

/// A reply that is read as it comes, by one thread. Destroying it before its end closes the
/// connection. Failures throw NetworkError, whose message never has the URL.
class HttpStream {
  struct Link;

 public:
  /// Keeps connections for later calls. Safe to use from any thread.
  class Pool {
    friend class HttpStream;
    std::mutex mutex_;
    std::vector<std::shared_ptr<Link>> idle_;
  };

  struct Call {
    std::string method;
    std::string url;
    Headers headers;
    /// It must outlive the stream.
    std::optional<std::string_view> body;
    /// How long the server may stay silent.
    std::chrono::seconds patience;
    /// Is called a few times a second while the server is waited for, and may throw.
    std::function<void()> on_wait;
  };

  /// Returns with the reply's headers. The pool must outlive it.
  HttpStream(Pool& pool, Call call);
  HttpStream(const HttpStream&) = delete;
  HttpStream& operator=(const HttpStream&) = delete;
  ~HttpStream();

  int status() const { return status_; }
  const Headers& headers() const { return headers_; }
  /// Whether a body that is cut short can be told from a whole one.
  bool is_framed() const;

  /// The next bytes of the body. Empty at its end.
  std::string read();

 private:
  void start();
  void take_header(std::string_view line);
  void wait_for(const std::function<bool()>& has_come);

  Pool& pool_;
  Call call_;
  std::shared_ptr<Link> link_;
  int status_ = 0;
  Headers headers_;
  bool has_headers_ = false;
  bool was_sent_ = false;
  std::string pending_;
  std::optional<int> result_;  // libcurl's, once it has ended.
};

}  // namespace reprise
