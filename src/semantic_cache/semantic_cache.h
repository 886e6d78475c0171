#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "http/server.h"
#include "protocol/question.h"
#include "protocol/reply_writer.h"
#include "semantic_cache/answer_cache.h"
#include "telemetry/journal.h"

namespace reprise {

/// Answers questions from the answer cache, and stores the answers to those that it passes on. Safe
/// to use from any thread. It must last until the server is closed.
class SemanticCache {
 public:
  /// What a server does for the desk.
  struct Backend {
    /// Whose the answers are, and who may delete them.
    std::string owner;
    std::string model;
    /// All that an answer depends on and that the body does not show.
    std::string context;
    /// Writes a stored answer.
    std::function<HttpResponse(const Delta& reply, const Usage& usage)> recall;
    std::function<HttpResponse()> ask;
  };

  /// `journal` must outlive it. Throws Error.
  SemanticCache(const semantic::Options& options, const std::filesystem::path& cache_folder,
                Journal& journal, insight::Prices prices);

  void add_routes(HttpServer& server, std::function<std::string(const HttpRequest&)> owner_of);

  /// Removes the answer that a deleted request has left.
  void forget(const std::string& id) { cache_.store().forget(id); }

  /// Whatever goes wrong with the cache, the request is still asked.
  HttpResponse answer(const HttpRequest& http, Api api, const Question& question,
                      const Backend& backend);

 private:
  class Tap;

  HttpResponse recall(const HttpRequest& http, const semantic::Lookup& lookup,
                      const Backend& backend);

  semantic::AnswerCache cache_;
  Journal& journal_;
  insight::Prices prices_;
};

/// One whole reply in the writer's API, at once.
HttpResponse write_reply(ReplyWriter& writer, bool streams, const Delta& reply, const Usage& usage);

}  // namespace reprise
