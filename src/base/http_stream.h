// HTTP calls as a proxy makes them: nothing is added, followed, decoded or tried again.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/headers.h"
#include "base/http_client.h"

namespace reprise {

class CurlLoop;

/// A call whose `stop` was requested.
class NetworkStopped : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

class NetworkStall : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

/// A reply that is read as it comes, by one thread. Destroying it before its end closes the
/// connection. Failures throw NetworkError, whose message never has the URL.
class HttpStream {
 public:
  /// Runs calls on a thread of its own, and keeps connections for later ones. Safe to use from any
  /// thread.
  class Pool {
   public:
    Pool();

   private:
    friend class HttpStream;
    std::shared_ptr<CurlLoop> loop_;
  };

  struct Call {
    std::string method;
    std::string url;
    Headers headers;
    /// It must outlive the stream.
    std::optional<std::string_view> body;
    /// How long the server may stay silent.
    std::chrono::seconds patience;
    /// Is called once a second while the server is waited for, and may throw.
    std::function<void()> on_wait;
    /// It ends the call within a second.
    std::stop_token stop;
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
  struct Transfer;

  void start();
  void cancel();
  void take_header(std::string_view line);
  size_t take_bytes(std::string_view bytes);
  /// Returns with `mutex_` held.
  std::unique_lock<std::mutex> wait_for(const std::function<bool()>& has_come);

  Call call_;
  // The pool's thread writes these until it sets `has_headers_`.
  int status_ = 0;
  Headers headers_;
  bool is_http2_ = false;
  bool was_sent_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_headers_ = false;
  std::string pending_;
  bool is_paused_ = false;
  std::optional<int> result_;  // libcurl's, once it has ended.
  std::unique_ptr<Transfer> transfer_;
};

}  // namespace reprise
