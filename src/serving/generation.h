#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "chat/reply.h"
#include "chat/request.h"
#include "serving/served_model.h"

namespace reprise {

/// Who has sent a request, and when.
struct RequestOrigin {
  /// The request's.
  std::string id;
  std::string tenant;
  std::string client;
  Clock::time_point received;

  /// With what is known before the request runs.
  RequestStats new_stats(const std::string& model, const Request& request) const;
};

/// One run of a served model on a request's prompts as they are, as the connection's thread sees
/// it. Destroying it stops the work that is left.
class Generation {
 public:
  using Deliver = std::function<bool(const std::vector<Delta>&)>;
  /// Is called once, when all jobs have ended in any way, and before the last deltas are delivered.
  /// The trace is null if the request cannot be diagnosed.
  using OnEnd = std::function<void(RequestStats stats, std::shared_ptr<const PromptTrace> trace)>;

  /// Builds the prompts and starts a job for each choice. Throws RequestError.
  Generation(ServedModel& served, std::shared_ptr<const Request> request,
             const RequestOrigin& origin, OnEnd on_end);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation();

  /// Throws RequestError if an image that has to be computed is damaged, so that a stream need not
  /// begin.
  void check_images();

  /// Delivers deltas as they come, or an empty list every 50 ms, until all replies have ended.
  /// Gives up and returns false once `deliver` returns false or `client_gone` true. Throws
  /// RequestError if a reply fails.
  bool run(const Deliver& deliver, const std::function<bool()>& client_gone);

  /// Each choice's deltas so far, appended. Those of a stream are without their scores.
  const std::vector<Delta>& replies() const { return replies_; }

  /// Whether a job has run, so that the prompt's part of the usage is known.
  bool started() const;
  /// None until a job has run.
  std::optional<PrefillProgress> progress() const;
  /// Whether `on_end` has been called.
  bool has_ended() const { return concluded_; }
  /// Complete once all replies have ended.
  Usage usage() const;

 private:
  struct Shared;
  class Choice;

  std::optional<Constraint> constraint_for(ReplyParser::Start start);
  Sampling checked_sampling() const;
  void offer_draft_text();
  void conclude();
  std::shared_ptr<const PromptTrace> trace();

  ServedModel& served_;
  std::shared_ptr<const Request> request_;
  OnEnd on_end_;
  Clock::time_point received_;
  std::string cache_namespace_;
  std::shared_ptr<Shared> shared_;
  std::vector<std::shared_ptr<Choice>> choices_;
  std::vector<Delta> replies_;
  bool concluded_ = false;
  Tokens prompt_;  // The request's last prompt.
  std::vector<PromptImage> images_;
};

}  // namespace reprise
