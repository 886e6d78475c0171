#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compose/composition.h"
#include "serving/generation.h"

namespace reprise {

/// One request as its client sees it. Its prompt is laid out first, which may take a summary, and
/// the model has a further round after each call that the server answers. It has one record.
/// Destroying it stops the work that is left.
class Exchange {
 public:
  /// Starts the first round, unless a summary has to come first. Throws RequestError.
  Exchange(LocalModel& local, std::shared_ptr<const Request> request, const HttpRequest& http);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  // These are as a `Generation`'s.
  bool run(const Generation::Deliver& deliver, const std::function<bool()>& client_gone);
  void wait(const std::function<bool()>& client_gone);
  const std::vector<Delta>& replies() const {
    return composition_ ? replies_ : generation_->replies();
  }
  bool started() const { return ended_ || (generation_ && generation_->started()); }
  Usage usage() const;

 private:
  void begin();
  void start_round();
  std::string write_summary(Conversation conversation, size_t most,
                            const std::function<bool()>& waits);
  bool pass_on(const std::vector<Delta>& deltas, const Generation::Deliver& deliver);
  std::vector<Delta> end_round();
  void conclude();

  LocalModel& local_;
  std::shared_ptr<const Request> request_;
  HttpRequest caller_;  // Without its body.
  std::optional<compose::Composition> composition_;
  std::optional<Ended> ended_;  // The rounds so far.
  std::optional<Generation> generation_;
  bool is_running_ = false;  // That round is not yet in `ended_`.
  bool needs_summary_ = false;
  bool concluded_ = false;
  std::vector<Usage> summaries_;
  std::optional<Comparison> comparison_;
  std::vector<Part> held_;  // For the start of the next delta.
  bool needs_gap_ = false;  // Between two rounds' text.
  std::vector<Delta> replies_;
};

/// The prompt of a request's first round, with the summary that is stored and no new one.
Prompt first_prompt(LocalModel& local, const std::string& tenant, const Request& request);

}  // namespace reprise
