#include "serving/next_turn_prefill.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "serving/cache_namespace.h"

namespace reprise {
namespace {

class IdleLog final : public Listener {
 public:
  explicit IdleLog(std::string id) : id_(std::move(id)) {}

  bool on_token(const Sample& /*sample*/) override { return false; }

  void on_end(const Outcome& outcome) override {
    if (outcome.computed_tokens > 0) spdlog::info("{} idle={}", id_, outcome.computed_tokens);
  }

 private:
  std::string id_;
};

}  // namespace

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
      Tokens next = prompts_.build_opening(std::move(conversation), trace->cache_namespace);
      if (next.empty() || starts_with(next, trace->tokens())) return;
      std::vector<Job> jobs(1);
      jobs[0] = {.listener = std::make_shared<IdleLog>(id),
                 .boundaries = message_boundaries(model_, next),
                 .cache_namespace = trace->cache_namespace,
                 .ahead = true,
                 .owner = page_owner(*trace->request)};
      jobs[0].prompt = std::move(next);
      runtime_.submit(std::move(jobs));
    } catch (const std::exception& error) {
      spdlog::debug("{} has no next turn: {}", id, error.what());
    }
  });
}

}  // namespace reprise
