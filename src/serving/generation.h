#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "chat/reply.h"
#include "chat/request.h"
#include "http/server.h"
#include "serving/local_model.h"

namespace reprise {

/// What is known of a request before it runs.
insight::Record first_record(const LocalModel& local, const HttpRequest& http);

/// One request on the local model, with its prompts as they are, as its connection's thread sees
/// it. Destroying it stops the work that is left.
class Generation {
 public:
  using Deliver = std::function<bool(const std::vector<Delta>&)>;

  /// Builds the prompts and starts a job for each choice. Throws RequestError. `on_end`, if set,
  /// takes the observer's place.
  Generation(LocalModel& local, std::shared_ptr<const Request> request, const HttpRequest& http,
             std::function<void(Ended)> on_end = nullptr);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation();

  /// Hands on deltas as they come, and none many times a second, until all replies have ended.
  /// Gives up and returns false once `deliver` returns false or `client_gone` true. Throws
  /// RequestError if a reply fails.
  bool run(const Deliver& deliver, const std::function<bool()>& client_gone);

  /// Waits for all replies. Throws RequestError.
  void wait(const std::function<bool()>& client_gone);

  /// Each choice's deltas so far, appended. Those of a stream are without their scores.
  const std::vector<Delta>& replies() const { return replies_; }

  /// Whether a job has run, so that the prompt's part of the usage is known.
  bool started() const;
  /// Complete once all replies have ended.
  Usage usage() const;

 private:
  struct Shared;
  class Choice;

  std::optional<Constraint> constraint_for(ReplyParser::Start start);
  Sampling checked_sampling() const;
  void conclude();
  std::string measures() const;

  LocalModel& local_;
  std::shared_ptr<const Request> request_;
  std::function<void(Ended)> on_end_;
  insight::Record record_;
  std::string tenant_;
  Clock::time_point received_;
  std::string cache_namespace_;
  std::shared_ptr<Shared> shared_;
  std::vector<std::shared_ptr<Choice>> choices_;
  std::vector<Delta> replies_;
  std::optional<Comparison> comparison_;
  bool concluded_ = false;
  Tokens prompt_;  // The last one.
};

}  // namespace reprise
