#include "runtime/fair_shares.h"

#include <gtest/gtest.h>

#include <numeric>

#include "support/fake_state.h"
#include "support/hash_engine.h"
#include "support/recorder.h"

namespace reprise::testing {
namespace {

using Jobs = std::vector<std::shared_ptr<Recorder>>;

// An engine with a context takes a step of its own for a prompt's last token.
constexpr size_t kAtOnce = 2;

// The parameter says whether the engine has a context of its own.
class Fairness : public ::testing::TestWithParam<bool> {
 protected:
  void open(size_t slots, size_t tokens) {
    engine.emplace(HashEngine::Shape{slots, GetParam() ? tokens : 0});
    rig.emplace(*engine, tokens / kSlots);
  }

  Jobs send(const std::string& tenant, size_t count, size_t prompt_tokens, size_t max_tokens) {
    Jobs jobs(count);
    for (auto& job : jobs)
      job = rig->add_for(tenant, HashEngine::prompt(prompt_tokens, ++seed), max_tokens);
    return jobs;
  }

  void step(size_t steps) {
    for (; steps > 0; --steps) rig->scheduler.step();
  }

  size_t steps_to_first_token(const Jobs& jobs) {
    size_t steps = 0;
    for (; jobs.back()->tokens.empty() && steps < 10'000; ++steps) rig->scheduler.step();
    return steps;
  }

  static size_t generated(const Jobs& jobs) {
    return std::transform_reduce(jobs.begin(), jobs.end(), size_t{0}, std::plus(),
                                 [](const auto& job) { return job->tokens.size(); });
  }

  // How many of the jobs get a token in the next step.
  size_t decoding(const Jobs& jobs) {
    const size_t before = generated(jobs);
    step(1);
    return generated(jobs) - before;
  }

  // Runs all jobs to their end.
  size_t preemptions(const Jobs& jobs) {
    rig->finish();
    size_t count = 0;
    for (const auto& job : jobs) {
      EXPECT_EQ(job->outcome->finish_reason, FinishReason::kLength) << job->outcome->error;
      count += job->outcome->preemptions;
    }
    return count;
  }

  std::optional<HashEngine> engine;
  std::optional<Rig> rig;
  size_t seed = 0;
};

TEST_P(Fairness, ATenantAloneHasEverySlotAndANewcomerGetsOneAtOnce) {
  open(64, 100'000);
  const Jobs flood = send("a", 640, 4, 200);
  step(10);
  EXPECT_EQ(decoding(flood), 64U);
  for (int request = 0; request < 5; ++request) {
    EXPECT_LE(steps_to_first_token(send("b", 1, 20, 2)), kAtOnce);
    step(5);
  }
  EXPECT_EQ(decoding(flood), 64U);
  EXPECT_EQ(preemptions(flood), 5U);
}

TEST_P(Fairness, ANewcomerGetsMemoryAtOnceFromManyRepliesOrFromOne) {
  for (const size_t replies : {8, 1}) {
    rig.reset();
    open(64, 1000);
    const Jobs flood = send("a", 3 * replies, 960 / replies, 40 / replies);
    step(1);
    const Jobs newcomer = send("b", 1, 60, 2);
    // Beside a reply, it gets half of a short prefill in each step.
    EXPECT_LE(steps_to_first_token(newcomer),
              1 + ceil_div(60, engine->info().efficient_tokens / 2));
    EXPECT_GT(preemptions({flood[replies - 1]}), 0U);
  }
}

TEST_P(Fairness, FloodsSettleNearEqualSlotsAndThenPreemptNothing) {
  open(60, 100'000);
  const Jobs first = send("a", 60, 4, 300);
  step(10);
  const Jobs second = send("b", 60, 4, 300);
  const Jobs third = send("c", 60, 4, 300);
  step(20);
  const std::array held = {decoding(first), decoding(second), decoding(third)};
  EXPECT_LT(4 * std::ranges::max(held), 5 * (std::ranges::min(held) + 1));
  step(200);
  EXPECT_EQ(preemptions(first), 60 - held[0]);
  EXPECT_EQ(preemptions(second) + preemptions(third), 0U);
}

TEST_P(Fairness, TenantsGetEqualPartsOfThePrefillHoweverManyPromptsTheyHave) {
  open(64, 100'000);
  send("a", 60, 300, 1);
  step(1);
  EXPECT_LE(steps_to_first_token(send("b", 1, 640, 1)),
            1 + ceil_div(640, engine->info().max_step_tokens / 2));
}

TEST_P(Fairness, WithMoreTenantsThanSlotsTheyTakeTurns) {
  open(2, 100'000);
  std::vector<Jobs> tenants;
  for (const char* tenant : {"a", "b", "c", "d", "e"}) tenants.push_back(send(tenant, 1, 4, 5000));
  step(20 * FairShares::kTurnSteps);
  for (const Jobs& jobs : tenants) {
    EXPECT_GE(generated(jobs), 6 * FairShares::kTurnSteps);
    EXPECT_LE(generated(jobs), 10 * FairShares::kTurnSteps);
  }
}

TEST_P(Fairness, TenantsThatDoNotFitTogetherDoNotThrash) {
  open(64, 2000);
  Jobs jobs;
  for (const char* tenant : {"a", "b", "c", "d", "a", "b", "c", "d"})
    jobs.push_back(send(tenant, 1, 400, 1500).front());
  EXPECT_GT(preemptions(jobs), 0U);
  EXPECT_LE(preemptions(jobs), 4 * jobs.size());
}

TEST_P(Fairness, ShortRequestsPassAnotherTenantsLargeOneButDoNotStarveIt) {
  open(64, 1000);
  send("a", 1, 100, 800);
  step(5);
  const Jobs large = send("b", 1, 950, 40);
  step(1);
  EXPECT_LE(steps_to_first_token(send("c", 1, 20, 50)), kAtOnce);
  size_t steps = 0;
  for (; !large[0]->outcome && steps < 10'000; steps += 5) {
    send("c", 1, 20, 20);
    step(5);
  }
  EXPECT_LT(steps, 1000U);
}

TEST_P(Fairness, RepliesThatOutgrowTheMemoryPreemptTheTenantThatHoldsMost) {
  open(64, 1000);
  const Jobs flood = send("a", 6, 100, 200);
  step(10);
  const Jobs modest = send("b", 1, 100, 200);
  EXPECT_GT(preemptions(flood), 0U);
  EXPECT_EQ(preemptions(modest), 0U);
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutAContext, Fairness, ::testing::Bool());

TEST(FairShares, WhatIsPreemptedInVainBesidePinsDoesNotComeBackToBePreemptedAgain) {
  HashEngine engine({});
  Rig rig(engine, 4000 / kSlots);
  rig.cache.pin({"pin", "a", HashEngine::prompt(2000, 0), INT64_MAX});
  rig.add_for("a", HashEngine::prompt(2000, 0), 0);
  rig.finish();
  Jobs flood(10);
  for (size_t seed = 0; auto& job : flood)
    job = rig.add_for("a", HashEngine::prompt(150, ++seed), 45);
  rig.scheduler.step();
  const auto large = rig.add_for("b", HashEngine::prompt(1000, 0), 1);
  rig.finish();
  EXPECT_EQ(large->tokens.size(), 1U);
  for (const auto& job : flood) EXPECT_LE(job->outcome->preemptions, 2U);
}

TEST(FairShares, APrefixThatATenantsJobsShareCountsOnce) {
  HashEngine engine({});
  Rig rig(engine, 1000 / kSlots);
  Jobs sharers(10);
  for (Token own = 0; auto& job : sharers)
    job = rig.add_for("a", HashEngine::prompt(200, 1) + Tokens(1, own++), 10);
  const auto large = rig.add_for("b", HashEngine::prompt(680, 2), 10);
  while (large->tokens.empty() && sharers.back()->tokens.empty()) rig.scheduler.step();
  rig.add_for("c", HashEngine::prompt(150, 3), 1);
  rig.finish();
  EXPECT_EQ(large->outcome->preemptions, 1U);
  for (const auto& job : sharers) EXPECT_EQ(job->outcome->preemptions, 0U);
}

}  // namespace
}  // namespace reprise::testing
