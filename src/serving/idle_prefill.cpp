#include "serving/idle_prefill.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "serving/cache_namespace.h"

namespace reprise {
namespace {

class EndListener final : public Listener {
 public:
  explicit EndListener(std::function<void(const Outcome&)> call) : call_(std::move(call)) {}

  bool on_token(const Sample& /*sample*/) override { return false; }
  void on_end(const Outcome& outcome) override { call_(outcome); }

 private:
  std::function<void(const Outcome&)> call_;
};

}  // namespace

void prefill_when_idle(Runtime& runtime, Job job, std::function<void(const Outcome&)> on_end) {
  job.is_background = true;
  job.listener = std::make_shared<EndListener>(std::move(on_end));
  std::vector<Job> jobs;
  jobs.push_back(std::move(job));
  runtime.submit(std::move(jobs));
}

void NextTurnPrefill::prepare(std::string id, std::shared_ptr<const PromptTrace> trace) {
  // With more than this waiting, the server is not idle.
  constexpr size_t kLongestQueue = 8;
  if (worker_.backlog() >= kLongestQueue) return;
  const Clock::time_point due = Clock::now() + trace->delay();
  worker_.post([this, due, id = std::move(id), trace = std::move(trace)] {
    std::this_thread::sleep_until(due);
    try {
      Conversation conversation = *trace->request->conversation();
      conversation.drop_volatile_suffix();
      conversation.messages.push_back(*trace->reply);
      BuiltPrompt next = prompts_.build_opening(std::move(conversation), trace->cache_namespace);
      if (next.tokens.empty() || starts_with(next.tokens, trace->tokens())) return;
      Job job{.boundaries = message_boundaries(model_, next.tokens),
              .cache_namespace = trace->cache_namespace,
              .owner = page_owner(*trace->request),
              .images = std::move(next.images)};
      job.prompt = std::move(next.tokens);
      prefill_when_idle(runtime_, std::move(job), [id](const Outcome& outcome) {
        if (outcome.computed_tokens > 0) spdlog::info("{} idle={}", id, outcome.computed_tokens);
      });
    } catch (const std::exception& error) {
      spdlog::debug("{} has no next turn: {}", id, error.what());
    }
  });
}

}  // namespace reprise
