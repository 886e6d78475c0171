#include "serving/look_ahead.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <memory>
#include <utility>

#include "serving/page_owner.h"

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

void LookAhead::prepare(std::string id, std::shared_ptr<const Request> request, Message reply,
                        Tokens computed, std::string cache_namespace) {
  // With more than this waiting, the server is not idle.
  constexpr size_t kLongestQueue = 8;
  if (worker_.backlog() >= kLongestQueue) return;
  worker_.post([this, id = std::move(id), request = std::move(request), reply = std::move(reply),
                computed = std::move(computed),
                cache_namespace = std::move(cache_namespace)]() mutable {
    try {
      Conversation conversation = *request->conversation();
      conversation.drop_volatile_suffix();
      conversation.messages.push_back(std::move(reply));
      Tokens next = prompts_.build_opening(std::move(conversation), cache_namespace);
      if (next.empty() || starts_with(next, computed)) return;
      std::vector<Job> jobs(1);
      jobs[0] = {.listener = std::make_shared<IdleLog>(id),
                 .boundaries = message_boundaries(model_, next),
                 .cache_namespace = cache_namespace,
                 .ahead = true,
                 .owner = page_owner(*request)};
      jobs[0].prompt = std::move(next);
      runtime_.submit(std::move(jobs));
    } catch (const std::exception& error) {
      spdlog::debug("{} has no next turn: {}", id, error.what());
    }
  });
}

}  // namespace reprise
