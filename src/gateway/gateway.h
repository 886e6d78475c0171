#pragma once

#include <memory>
#include <string>

#include "gateway/optimizer.h"
#include "gateway/upstream_backend.h"
#include "serving/services.h"

namespace reprise {

struct GatewayOptions {
  UpstreamOptions upstream;
  bool optimize = false;
};

/// Passes all requests that no route of the server takes on to an upstream. It and `services` must
/// last until the server is closed.
class Gateway {
 public:
  /// `composing` is what `services` was made with.
  Gateway(HttpServer& server, Services& services, GatewayOptions options,
          const ComposerOptions& composing);
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;
  ~Gateway() = default;

  const std::string& upstream_url() const { return upstream_.url(); }
  /// Ends the requests under way with an error.
  void stop() { upstream_.stop(); }

 private:
  /// What becomes of a body that the gateway has read.
  struct Plan {
    bool is_understood = false;
    /// Null if there is nothing to lay out. Otherwise it has taken the body's JSON.
    std::shared_ptr<UpstreamBackend> backend;
  };

  HttpResponse handle(HttpRequest& http);
  HttpResponse forward(HttpRequest& http, LazyBody body, SemanticCache::StoreReply store = {});
  HttpResponse delete_stored(HttpRequest& http, LazyBody body);
  void forget_stored(const HttpRequest& http, bool is_confirmed);
  Plan plan(Api api, HttpRequest& http, LazyBody& body, bool was_laid_out);
  compose::Memory memory_for(Api api, const HttpRequest& http, Owner holder = Owner::kListed);
  std::shared_ptr<UpstreamBackend> backend_for(Api api, const HttpRequest& http, Json& body,
                                               bool was_laid_out);
  std::shared_ptr<UpstreamCall> send(Api api, HttpRequest http, UpstreamRequest request);

  Services& services_;
  bool optimizes_;
  bool shares_keys_;
  bool lays_out_;
  Upstream upstream_;
  Optimizer optimizer_;
  GatewayTelemetry telemetry_;
};

}  // namespace reprise
