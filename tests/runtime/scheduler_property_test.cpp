// Any traffic, on any engine, in any memory, over host RAM and a tier that answers at any time.
#include <random>

#include "cache/host/tier.h"
#include "support/fake_state.h"
#include "support/hash_engine.h"
#include "support/property.h"
#include "support/recorder.h"
#include "support/slow_tier.h"

namespace reprise::testing {
namespace {

struct Coverage {
  size_t preemptions = 0;
  size_t restored_tokens = 0;
  std::map<Intake, size_t> tokens_from_host;
  size_t failures = 0;
  size_t cancellations = 0;
};

HashEngine::Shape any_shape(size_t context) {
  HashEngine::Shape shape{.slots = any_of<size_t>({1, 2, 5, 64}),
                          .is_recurrent = any_in(0, 1) == 1};
  if (any_in(0, 2) == 0) {
    shape.cells = context;
  } else {
    shape.takes_snapshots = any_in(0, 3) > 0;
    shape.is_on_device = any_in(0, 1) == 1;
    shape.window = any_in(0, 1) * any_in(1, 30);
  }
  return shape;
}

class RandomTraffic {
 public:
  RandomTraffic()
      : context_(kSlots * any_in(10, 60)),
        engine_(any_shape(context_)),
        tier_(geometry_of(engine_.info())),
        pages_(engine_.info().has_context ? any_in(1, 90)
                                          : engine_.info().pages_to_reach(context_)),
        store_(engine_.make_pages(pages_)),
        host_(engine_.info().device_bytes
                  ? std::make_unique<host::Tier>(geometry_of(engine_.info()), any_in(1, 4 * pages_),
                                                 pages_, store_, std::vector<Tier*>{&tier_}, [] {})
                  : nullptr),
        rig_(engine_, pages_, true,
             host_ ? std::vector<Tier*>{host_.get(), &tier_} : std::vector<Tier*>{&tier_},
             any_in(0, 4), store_) {}

  void run() {
    for (size_t count = any_in(1, 40); count > 0; --count) {
      send();
      for (auto steps = any_of<size_t>({0, 0, 1, 3, 30}); steps > 0; --steps) step();
      if (any_in(0, 9) == 0) any_of(jobs_).recorder->cancel();
      if (any_in(0, 19) == 0) engine_.fails_next_batch = true;
      if (any_in(0, 19) == 0) tier_.fails_next_read = true;
      if (any_in(0, 29) == 0) {
        const Sent& pinned = any_of(jobs_);
        rig_.cache.pin({"pin", pinned.tenant, pinned.prompt, INT64_MAX});
      }
    }
    // No job has more tokens than the context, so a longer run is going round in circles.
    for (size_t steps = 0; !rig_.scheduler.idle(); ++steps) {
      RC_ASSERT(steps < 4 * context_ * jobs_.size());
      step();
    }
  }

  void check(Coverage& coverage) const {
    for (const Sent& job : jobs_) {
      const Outcome& outcome = *job.recorder->outcome;
      const Tokens& reply = job.recorder->tokens;
      if (outcome.finish_reason == FinishReason::kCancelled) {
        RC_ASSERT(job.recorder->cancelled());
        ++coverage.cancellations;
      } else if (job.is_doomed) {
        RC_ASSERT(outcome.finish_reason == FinishReason::kFailed);
        ++coverage.failures;
      } else {
        RC_ASSERT(outcome.error == std::string());
        RC_ASSERT(reply.size() == job.max_tokens);
      }
      RC_ASSERT(reply == HashEngine::reply_to(job.prompt, reply.size()));
      coverage.preemptions += outcome.preemptions;
      if (outcome.restored_tokens.empty()) continue;
      coverage.restored_tokens += outcome.restored_tokens.back();
      if (host_) coverage.tokens_from_host[host_->intake()] += outcome.restored_tokens.front();
    }
    RC_ASSERT(rig_.cache.available_pages() == rig_.cache.capacity_pages());
  }

 private:
  struct Sent {
    std::string tenant;
    Tokens prompt;
    size_t max_tokens = 0;
    bool is_doomed = false;
    std::shared_ptr<Recorder> recorder;
  };

  // Often an earlier prompt and its reply so far, or the start of those, then something new.
  void send() {
    Sent job{.tenant = any_of<std::string>({"a", "a", "b", "c"})};
    if (const Sent* earlier = jobs_.empty() || any_in(0, 3) == 0 ? nullptr : &any_of(jobs_);
        earlier != nullptr && !earlier->is_doomed) {
      job.tenant = earlier->tenant;
      job.prompt = earlier->prompt + earlier->recorder->tokens;
      job.prompt.resize(std::min({job.prompt.size(), any_in(0, 2 * context_), context_ / 2}));
    }
    job.prompt = job.prompt + HashEngine::prompt(any_in(1, context_ / 4), jobs_.size());
    job.is_doomed = any_in(0, 14) == 0;
    if (job.is_doomed)
      job.prompt.back() = any_of<Token>({HashEngine::kThrows, HashEngine::kNotANumber});
    job.max_tokens = any_in(job.is_doomed ? 1 : 0, context_ - job.prompt.size());

    const void* request = requests_.emplace_back(std::make_unique<int>()).get();
    for (auto choices = any_of<size_t>({1, 1, 1, 4}); choices > 0; --choices) {
      job.recorder = rig_.add_for(job.tenant, job.prompt, job.max_tokens, request);
      jobs_.push_back(job);
      ++waiting_[job.tenant];
    }
    if (any_in(0, 9) > 0) return;
    rig_.scheduler.add({.prompt = job.prompt + Tokens(3, 1),
                        .listener = std::make_shared<Recorder>(),
                        .cache_namespace = job.tenant,
                        .is_background = true});
    has_work_ahead_ = true;
  }

  void step() {
    // A step that can do nothing waits for the tier.
    const bool moved = rig_.scheduler.step();
    if (host_ && !moved) host_->flush();
    if (tier_.unanswered() > 0 && (!moved || dice_() % 4 == 0))
      tier_.answer(dice_() % tier_.unanswered());

    ptrdiff_t waiting = 0;
    for (const auto& [tenant, change] : rig_.scheduler.take_queue_changes())
      waiting_[tenant] += change;
    for (const auto& [tenant, count] : waiting_) waiting += count;
    RC_ASSERT(static_cast<size_t>(waiting) == rig_.scheduler.waiting());
    if (has_work_ahead_) return;
    size_t open = 0;
    size_t tokens = 0;
    for (const Sent& job : jobs_) {
      if (job.recorder->outcome) continue;
      ++open;
      tokens += job.prompt.size() + job.recorder->tokens.size();
    }
    RC_ASSERT(rig_.scheduler.waiting() + rig_.scheduler.running() == open);
    RC_ASSERT(rig_.scheduler.tokens() == tokens);
  }

  size_t context_;
  HashEngine engine_;
  SlowTier tier_;
  size_t pages_;
  std::shared_ptr<PageStore> store_;
  std::unique_ptr<host::Tier> host_;
  Rig rig_;
  std::mt19937_64 dice_{any_in(0, 1000)};
  std::vector<Sent> jobs_;
  std::vector<std::unique_ptr<int>> requests_;
  std::map<std::string, ptrdiff_t> waiting_;
  bool has_work_ahead_ = false;
};

TEST(AnyTraffic, EveryJobGetsItsWholeRightReplyUnlessItIsCancelledOrFailsItself) {
  Coverage coverage;
  EXPECT_TRUE(rc::check([&] {
    RandomTraffic traffic;
    traffic.run();
    traffic.check(coverage);
  }));
  EXPECT_GT(coverage.preemptions, 0U);
  EXPECT_GT(coverage.restored_tokens, 0U);
  EXPECT_GT(coverage.tokens_from_host[Intake::kRelay], 0U);
  EXPECT_GT(coverage.tokens_from_host[Intake::kDemoted], 0U);
  EXPECT_GT(coverage.failures, 0U);
  EXPECT_GT(coverage.cancellations, 0U);
}

}  // namespace
}  // namespace reprise::testing
