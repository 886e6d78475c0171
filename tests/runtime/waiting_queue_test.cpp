#include "runtime/waiting_queue.h"

#include <gtest/gtest.h>

#include "support/fake_state.h"
#include "support/hash_engine.h"
#include "support/recorder.h"

namespace reprise::testing {
namespace {

enum class Obstacle : uint8_t { kPrefix, kMemory, kSlots, kOwnRequest, kOtherTenants };

struct Lookups {
  size_t most_in_a_step = 0;
  size_t total = 0;
};

// Each lookup reads a prompt, which is what made a long queue dear.
Lookups count_lookups(Obstacle obstacle, size_t jobs) {
  HashEngine engine({.slots = obstacle == Obstacle::kSlots ? size_t{2} : size_t{8}});
  const bool lacks_memory = obstacle == Obstacle::kMemory || obstacle == Obstacle::kOtherTenants;
  Rig rig(engine, lacks_memory ? 10 : 1000);
  for (size_t job = 0; job < jobs; ++job) {
    const Tokens prompt =
        obstacle == Obstacle::kPrefix ? HashEngine::prompt(1000, 0) : HashEngine::prompt(30, job);
    rig.add_for(obstacle == Obstacle::kOtherTenants ? std::to_string(job) : "", prompt, 3,
                obstacle == Obstacle::kOwnRequest ? &rig : nullptr);
  }
  Lookups lookups;
  while (!rig.scheduler.idle()) {
    const size_t before = rig.cache.lookups();
    rig.scheduler.step();
    lookups.most_in_a_step = std::max(lookups.most_in_a_step, rig.cache.lookups() - before);
  }
  lookups.total = rig.cache.lookups();
  return lookups;
}

TEST(WaitingQueue, AStepReadsFewPromptsOfALongQueueAndAllStepsLinearlyMany) {
  for (const Obstacle obstacle : {Obstacle::kPrefix, Obstacle::kMemory, Obstacle::kSlots,
                                  Obstacle::kOwnRequest, Obstacle::kOtherTenants}) {
    const Lookups few = count_lookups(obstacle, 128);
    const Lookups many = count_lookups(obstacle, 1024);
    EXPECT_LE(many.most_in_a_step, 64U) << static_cast<int>(obstacle);
    EXPECT_LE(many.total, 9 * few.total) << static_cast<int>(obstacle);
  }
}

TEST(WaitingQueue, JobsThatWaitForAPrefixCostNothingUntilItIsThere) {
  HashEngine engine({});
  Rig rig(engine, 2000);
  for (int job = 0; job < 512; ++job) rig.add_for("", HashEngine::prompt(3000, 0), 1);
  for (int step = 0; step < 8; ++step) rig.scheduler.step();
  const size_t before = rig.cache.lookups();
  for (int step = 0; step < 8; ++step) rig.scheduler.step();
  EXPECT_EQ(rig.scheduler.waiting(), 511U);
  EXPECT_EQ(rig.cache.lookups(), before);
  rig.finish();
  EXPECT_EQ(engine.computed_tokens, 3000U + 511);
}

TEST(WaitingQueue, ACancelledJobEndsInTheNextStepWhateverItWaitsFor) {
  HashEngine engine({.slots = 4});
  Rig rig(engine, 300);
  const Tokens shared = HashEngine::prompt(1000, 0);
  const auto leader = rig.add_for("", shared, 1, &rig);
  const auto follower = rig.add_for("", shared, 1, &rig);
  const auto held_back = rig.add_for("", shared, 1, &rig);
  const auto too_large = rig.add_for("", HashEngine::prompt(1000, 1), 1);
  for (const auto& job : {held_back, too_large, follower}) {
    rig.scheduler.step();
    EXPECT_FALSE(job->outcome);
    job->cancel();
    rig.scheduler.step();
    EXPECT_EQ(job->outcome.value_or(Outcome()).finish_reason, FinishReason::kCancelled);
  }
  EXPECT_FALSE(leader->outcome);
}

TEST(WaitingQueue, AJobWhosePrefixWasCachedWhileItWaitedMovesUp) {
  HashEngine engine({.slots = 1});
  Rig rig(engine, 300);
  rig.add_for("", HashEngine::prompt(100, 0), 20);
  const auto uncached = rig.add_for("", HashEngine::prompt(100, 1), 1);
  const auto cached = rig.add_for("", HashEngine::prompt(110, 0), 1);
  while (!cached->outcome) rig.scheduler.step();
  EXPECT_FALSE(uncached->outcome);
}

}  // namespace
}  // namespace reprise::testing
