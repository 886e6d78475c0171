#pragma once

#include <filesystem>
#include <optional>

#include "gateway/optimizer.h"
#include "gateway/rounds.h"
#include "semantic_cache/semantic_cache.h"
#include "serving/composer.h"
#include "telemetry/local_telemetry.h"

namespace reprise {

struct GatewayOptions {
  UpstreamOptions upstream;
  bool optimize = false;
};

/// Passes all requests but those for our own routes on to an upstream. It must last until the
/// server is closed.
class Gateway {
 public:
  Gateway(HttpServer& server, GatewayOptions options, const std::filesystem::path& cache_folder,
          ComposerOptions composing, TelemetryOptions observing,
          const std::optional<semantic::Options>& answering);
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;
  ~Gateway() = default;

  const std::string& upstream_url() const { return upstream_.url(); }
  /// It is shown the excerpts of all providers' keys, and lasts as long as this process.
  const std::string& operator_key() const { return operator_key_; }

 private:
  // At most one of the two is set.
  struct Reading {
    Json body;
    std::shared_ptr<Rounds> rounds;
  };

  HttpResponse answer(HttpRequest& http);
  HttpResponse forward(HttpRequest& http);
  HttpResponse delete_stored(HttpRequest& http);
  void forget_stored(const HttpRequest& http, bool is_confirmed);
  Reading read(Api api, HttpRequest& http, const std::string& text, bool was_laid_out);
  compose::Memory memory_for(Api api, const HttpRequest& http, Owner holder = Owner::kListed);
  std::shared_ptr<Rounds> plan_rounds(Api api, const HttpRequest& http, Json& body,
                                      bool was_laid_out);
  Rounds::Sent send(Api api, HttpRequest http, Rounds::Order order);

  std::string operator_key_ = random_hex(32);
  bool optimizes_;
  bool shares_keys_;
  bool lays_out_;
  Upstream upstream_;
  store::Store store_;
  Composer composer_;
  Optimizer optimizer_;
  RequestRecorder recorder_;
  Telemetry journal_;
  GatewayTelemetry witness_;
  std::optional<SemanticCache> desk_;
};

}  // namespace reprise
