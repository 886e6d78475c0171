#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "http/server.h"
#include "protocol/question.h"
#include "protocol/reply_writer.h"
#include "semantic_cache/matcher.h"
#include "telemetry/telemetry.h"

namespace reprise {

/// `--semantic-cache`: answers a question with the stored reply to one that means the same. Safe to
/// use from any thread. It must last until the server is closed.
class SemanticCache {
 public:
  /// The response header that has a lookup's verdict.
  static constexpr const char* kHeader = "x-reprise-semantic";

  /// Requests share answers only within one scope.
  struct Scope {
    /// Whose the answers are, and who may delete them.
    std::string owner;
    std::string model;
    /// All that an answer depends on and that the body does not show.
    std::string context;
  };

  /// Stores a whole reply if it is complete, exact and only text. It logs a failure, and does not
  /// throw. Call it before the client has the reply's end, so that the next request can hit.
  using StoreReply = std::function<void(const Delta& reply, const Usage& usage)>;

  struct Result {
    std::string verdict;
    /// On a hit: the stored reply, and the usage that marks it as reused.
    std::optional<Delta> hit;
    Usage usage;
    /// Null unless the question was looked up and missed.
    StoreReply store;
  };

  /// `telemetry` must outlive it. Throws Error.
  SemanticCache(const semantic::Options& options, const std::filesystem::path& cache_folder,
                Telemetry& telemetry);

  void add_routes(HttpServer& server, std::function<std::string(const HttpRequest&)> owner_of);

  /// Removes the answer that a deleted request has left.
  void forget(const std::string& id) { matcher_.store().forget(id); }

  /// Reports a hit to telemetry. A failure of the cache is logged, and the request skips it.
  Result look_up(const HttpRequest& http, Api api, const Question& question, const Scope& scope);

 private:
  Result hit(const HttpRequest& http, const semantic::Lookup& lookup, const std::string& model);

  semantic::Matcher matcher_;
  Telemetry& telemetry_;
};

/// Writes a reply that is complete already in the writer's API, whole or as a stream.
HttpResponse write_reply(ReplyWriter& writer, bool streams, const Delta& reply, const Usage& usage);

}  // namespace reprise
