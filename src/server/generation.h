#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "chat/reply.h"
#include "chat/request.h"
#include "model/model.h"
#include "runtime/runtime.h"
#include "server/http_server.h"

namespace reprise {

/// The namespace, in every tier, of a tenant's requests with this salt.
std::string cache_space(const std::string& tenant, const std::string& salt);

/// One request on the local model, as its connection's thread sees it. Destroying it stops the
/// work that is left, and writes the request's line in the log.
class Generation {
 public:
  /// Builds the prompts and starts a job for each choice. Throws RequestError.
  Generation(const Model& model, Runtime& runtime, const Request& request, const HttpRequest& http);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation();

  /// Hands on deltas as they come, until all replies have ended. Gives up and returns false
  /// once `deliver` returns false or `client_gone` true. Throws RequestError if a reply fails.
  bool run(const std::function<bool(std::vector<Delta>)>& deliver,
           const std::function<bool()>& client_gone);

  /// Complete once `run` has returned.
  Usage usage() const;

 private:
  struct Shared;
  class Choice;

  std::string id_;
  Clock::time_point received_;
  std::shared_ptr<Shared> shared_;
  std::vector<std::shared_ptr<Listener>> choices_;
};

}  // namespace reprise
