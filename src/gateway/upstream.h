#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/http_stream.h"
#include "http/request_body.h"
#include "protocol/api.h"

namespace reprise {

struct UpstreamOptions {
  std::string url;
  /// The provider whose caching rules the upstream follows, or "auto".
  std::string provider = "auto";
  int timeout_seconds = 600;
};

/// The server that a gateway stands in front of. Safe to use from any thread.
class Upstream {
 public:
  /// Throws Error if the URL is unusable.
  explicit Upstream(UpstreamOptions options);

  const std::string& url() const { return options_.url; }

  /// The provider that `--provider` names, or that the upstream's replies have shown, or else the
  /// likeliest.
  std::string provider(Api api, const std::string& model) const;

  /// Sends `body` with a client's method, target and headers. To a reprise they go in an
  /// `envelope`, which this fills. Both must outlive the stream. Throws NetworkError. This and
  /// the stream throw RequestError when the client has gone.
  std::unique_ptr<HttpStream> send(const HttpRequest& http, LazyBody& body, std::string& envelope);
  /// Fails the calls under way, and all later ones.
  void stop() { stop_.request_stop(); }

 private:
  void note_identity(const Headers& headers);

  UpstreamOptions options_;
  std::stop_source stop_;
  HttpStream::Pool pool_;
  mutable std::mutex mutex_;
  std::string identity_;
};

/// `headers` without the hop-by-hop ones.
Headers end_to_end(Headers headers);

/// The error that a client gets for the upstream's failure.
RequestError upstream_failure(const NetworkError& error);

}  // namespace reprise
