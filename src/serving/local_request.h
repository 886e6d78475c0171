#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "serving/generation.h"
#include "serving/tool_loop.h"

namespace reprise {

/// One request to a served model as its client sees it, with one report to telemetry. Most are a
/// single `Generation`. One whose prompt is laid out is the local back end of a `ToolLoop`, with a
/// generation for each round. Destroying it stops the work that is left.
class LocalRequest final : ToolLoop::Backend {
 public:
  /// Starts the first round, unless a summary has to come first. Throws RequestError.
  LocalRequest(ServedModel& served, std::shared_ptr<const Request> request, RequestOrigin origin);
  LocalRequest(const LocalRequest&) = delete;
  LocalRequest& operator=(const LocalRequest&) = delete;
  ~LocalRequest() override;

  /// Waits for all replies. Throws RequestError.
  void wait(const std::function<bool()>& client_gone);

  // These are as a `Generation`'s, over all rounds.
  void check_images();
  bool run(const Generation::Deliver& deliver, const std::function<bool()>& client_gone);
  const std::vector<Delta>& replies() const { return loop_ ? replies_ : generation_->replies(); }
  bool started() const { return stats_ || (generation_ && generation_->started()); }
  Usage usage() const;
  /// Of the current round.
  std::optional<PrefillProgress> progress() const {
    return generation_ ? generation_->progress() : std::nullopt;
  }

 private:
  compose::Summarizer summarizer() override;
  void start_round(Request request, size_t index) override;
  std::optional<ToolLoop::Round> finish_round() override;
  void show(const std::vector<Part>& parts) override;
  std::vector<Message> visible_replies() override;

  void generate(std::shared_ptr<const Request> request);
  std::string write_summary(Conversation conversation, size_t max_tokens);
  bool pass_on(const std::vector<Delta>& deltas);
  std::vector<Delta> last_deltas(ToolLoop::End end);
  void report();

  ServedModel& served_;
  std::shared_ptr<const Request> request_;
  RequestOrigin origin_;
  std::optional<ToolLoop> loop_;
  // The arguments of `run`, while it lasts.
  Generation::Deliver deliver_;
  std::function<bool()> client_gone_;

  std::optional<RequestStats> stats_;  // Of the rounds that have ended, as are the traces.
  std::vector<std::shared_ptr<const PromptTrace>> traces_;
  bool is_reported_ = false;
  std::vector<Usage> summaries_;
  std::vector<Part> held_;  // For the start of the next delta.
  bool needs_gap_ = false;  // Between two rounds' text.
  std::vector<Delta> replies_;
  std::optional<Generation> generation_;  // Last, since its end writes to the others.
};

/// The prompt of a request's first round, with the summary that is stored and no new one.
Prompt first_prompt(ServedModel& served, const std::string& tenant, const Request& request);

}  // namespace reprise
