#include "runtime/scheduler.h"

#include "engine/native/native_engine.h"
#include "support/property.h"
#include "support/recorder.h"
#include "support/slow_tier.h"

namespace reprise::testing {
namespace {

constexpr size_t kPage = native::kPageTokens;

class Scheduling : public ::testing::Test {
 protected:
  std::shared_ptr<Recorder> cold(const Tokens& prompt, size_t max_tokens) const {
    return Rig(*engine, 64, false).run(prompt, max_tokens);
  }

  TinyFile model{{.type = GGML_TYPE_Q8_0}};
  GgufFile file{model.path()};
  std::unique_ptr<Engine> engine = native::make_engine(file, 1);
};

TEST_F(Scheduling, AnyTrafficInAnyMemoryGivesEachJobTheBitsOfAColdRun) {
  size_t preemptions = 0;
  size_t cached = 0;
  EXPECT_TRUE(rc::check([&] {
    const auto threaded = native::make_engine(file, any_in(1, 3));
    const TemporaryFolder folder;
    disk::Tier disk({folder.path(), SIZE_MAX, geometry_of(threaded->info())}, [] {});
    Rig rig(*threaded, any_in(6, 14), true, std::vector<Tier*>(any_in(0, 1), &disk));
    std::vector<std::pair<Tokens, std::shared_ptr<Recorder>>> jobs;
    for (size_t count = any_in(1, 7); count > 0; --count) {
      // Often the start of an earlier prompt and its reply so far, then something new.
      Tokens prompt;
      if (!jobs.empty() && any_in(0, 3) > 0)
        prompt = any_of(jobs).first + any_of(jobs).second->tokens;
      prompt.resize(std::min(any_in(0, 400), std::min<size_t>(prompt.size(), 200)));
      prompt = prompt + random_tokens(any_in(prompt.empty() ? 1 : 0, 130), count);
      jobs.emplace_back(prompt, rig.add(prompt, any_in(0, 40)));
      for (size_t steps = any_of<size_t>({0, 1, 30}); steps > 0; --steps) rig.scheduler.step();
      if (any_in(0, 9) == 0) any_of(jobs).second->cancel();
    }
    rig.finish();
    for (const auto& [prompt, job] : jobs) {
      RC_ASSERT(job->outcome->finish_reason == FinishReason::kLength || job->cancelled());
      RC_ASSERT(job->scores == cold(prompt, job->tokens.size())->scores);
      preemptions += job->outcome->preemptions;
      cached += job->outcome->cached_tokens;
    }
    RC_ASSERT(rig.cache.available_pages() == rig.cache.capacity_pages());
  }));
  EXPECT_GT(preemptions, 0U);
  EXPECT_GT(cached, 0U);
}

TEST_F(Scheduling, AReplyIsCachedWithItsPromptAndContinuesWithTheSameBits) {
  Rig rig(*engine, 64);
  const Tokens prompt = random_tokens(500, 1);
  const Tokens next = prompt + rig.run(prompt, 30)->tokens + random_tokens(10, 2);
  const auto warm = rig.run(next, 5);
  EXPECT_EQ(warm->outcome->cached_tokens, 529U);
  EXPECT_EQ(warm->outcome->computed_tokens, 11U);
  EXPECT_EQ(warm->scores, cold(next, 5)->scores);
}

TEST_F(Scheduling, ABurstOnAColdPrefixComputesItOnce) {
  Rig rig(*engine, 64);
  std::vector<std::shared_ptr<Recorder>> jobs;
  jobs.reserve(8);
  for (Token own = 0; own < 8; ++own)
    jobs.push_back(rig.add(random_tokens(1000, 1) + Tokens(20, own), 4));
  rig.finish();
  size_t computed = 0;
  for (const auto& job : jobs) computed += job->outcome->computed_tokens;
  EXPECT_EQ(computed, 1000U + (8 * 20));
}

TEST_F(Scheduling, APreemptedJobResumesWithTheSameBits) {
  Rig rig(*engine, 4);
  const auto older = rig.add(random_tokens(100, 1), 100);
  const auto newer = rig.add(random_tokens(100, 2), 100);
  rig.finish();
  EXPECT_EQ(older->outcome->preemptions, 0U);
  EXPECT_EQ(newer->outcome->preemptions, 1U);
  EXPECT_EQ(newer->scores, cold(random_tokens(100, 2), 100)->scores);
}

TEST_F(Scheduling, ABurstOnAPrefixThatIsOnDiskReadsItOnceAndOthersGoOnMeanwhile) {
  const TemporaryFolder folder;
  disk::Tier disk({folder.path(), SIZE_MAX, geometry_of(engine->info())}, [] {});
  const Tokens prompt = random_tokens(1000, 1);
  Rig(*engine, 64, true, {&disk}).run(prompt, 0);

  Rig rig(*engine, 64, true, {&disk});
  const auto stream = rig.add({1}, 3000);
  rig.scheduler.step();
  std::vector<std::shared_ptr<Recorder>> jobs;
  {
    // Lookups wait while anything is spilled.
    ASSERT_TRUE(disk.spill().take(1));
    for (Token own = 0; own < 4; ++own) jobs.push_back(rig.add(prompt + Tokens(20, own), 4));
    EXPECT_TRUE(rig.scheduler.step());
    EXPECT_EQ(stream->tokens.size(), 2U);
    disk.spill().give_back(1);
  }
  stream->cancel();
  rig.finish();
  size_t from_disk = 0;
  for (const auto& job : jobs) {
    EXPECT_EQ(job->outcome->computed_tokens, 20U);
    from_disk += job->outcome->restored_tokens.at(0);
  }
  EXPECT_LT(from_disk, 1000 + (3 * kPage));
  EXPECT_EQ(jobs[0]->scores, cold(prompt + Tokens(20, 0), 4)->scores);
}

TEST_F(Scheduling, ARestoreCannotTakeThePageThatAReplyHasGrownInto) {
  SlowTier tier(geometry_of(engine->info()));
  const auto run = [&](Rig& rig, const auto& is_done) {
    for (; !is_done(); tier.answer_all()) rig.scheduler.step();
  };
  const Tokens stored = random_tokens((2 * kPage) + 10, 1);
  Rig earlier(*engine, 4, true, {&tier});
  earlier.add(stored, 0);
  run(earlier, [&] { return earlier.scheduler.idle(); });

  Rig rig(*engine, 4, true, {&tier});
  const auto reply = rig.add(random_tokens(kPage - 4, 2), 20);
  run(rig, [&] { return !reply->tokens.empty(); });
  const auto restored = rig.add(stored, 2);
  // The tier answers just as the reply needs a second page, with three left for the two of them.
  while (reply->tokens.size() < 5) rig.scheduler.step();
  tier.answer_all();
  run(rig, [&] { return rig.scheduler.idle(); });
  EXPECT_EQ(reply->tokens.size(), 20U) << reply->outcome->error;
  EXPECT_EQ(restored->outcome->computed_tokens, 1U);
  EXPECT_EQ(restored->scores, cold(stored, 2)->scores);
}

TEST_F(Scheduling, JobsWaitForEachOtherRatherThanEvictAPin) {
  Rig rig(*engine, 10);
  const Tokens pinned = random_tokens(4 * kPage, 1);
  rig.cache.pin({"pin", "", pinned, INT64_MAX});
  rig.run(pinned, 0);
  for (size_t seed = 2; seed < 8; ++seed) rig.add(random_tokens(3 * kPage, seed), 20);
  rig.finish();
  EXPECT_EQ(rig.cache.match({pinned}).tokens, pinned.size());
  EXPECT_EQ(rig.run(random_tokens(9 * kPage, 9), kPage)->tokens.size(), kPage);
}

TEST_F(Scheduling, AStreamGetsATokenInEveryStepOfALongPrefill) {
  Rig rig(*engine, 64);
  const auto stream = rig.add(random_tokens(10, 1), 1000);
  rig.scheduler.step();
  const auto long_prompt = rig.add(random_tokens(2000, 2), 1);
  while (!long_prompt->outcome) rig.scheduler.step();
  EXPECT_EQ(stream->tokens.size(), 1 + ceil_div(2000, engine->info().efficient_tokens));
}

TEST_F(Scheduling, AShortPromptDoesNotWaitForALongOne) {
  Rig rig(*engine, 64);
  rig.add(random_tokens(3000, 1), 1);
  rig.scheduler.step();
  const auto short_prompt = rig.add(random_tokens(50, 2), 1);
  rig.scheduler.step();
  EXPECT_TRUE(short_prompt->outcome);
}

TEST_F(Scheduling, OneRequestsChoicesLeavePlacesForOthers) {
  Rig rig(*engine, 1000);
  for (int choice = 0; choice < 128; ++choice) rig.add({1}, 1000, &rig);
  rig.scheduler.step();
  const auto other = rig.add({2}, 1);
  rig.scheduler.step();
  EXPECT_TRUE(other->outcome);
}

TEST_F(Scheduling, CachedPromptsGoFirstButOnlySoOften) {
  Rig rig(*engine, 4);
  const Tokens popular = random_tokens(3 * kPage, 1);
  rig.run(popular, 0);
  const auto uncached = rig.add(random_tokens(3 * kPage, 2), 1);
  std::vector<std::shared_ptr<Recorder>> later;
  later.reserve(20);
  for (Token own = 0; own < 20; ++own) later.push_back(rig.add(popular + Tokens(5, own), 1));
  while (!uncached->outcome) rig.scheduler.step();
  EXPECT_EQ(std::ranges::count_if(later, [](auto& job) { return job->outcome.has_value(); }),
            WaitingQueue::kMaxOvertakes);
}

TEST_F(Scheduling, ACancelledPrefillKeepsWhatItComputed) {
  Rig rig(*engine, 64);
  const Tokens prompt = random_tokens(2000, 1);
  const auto first = rig.add(prompt, 5);
  rig.scheduler.step();
  rig.scheduler.step();
  first->cancel();
  const auto retry = rig.run(prompt, 5);
  EXPECT_EQ(first->outcome->finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(retry->outcome->cached_tokens, 2 * engine->info().max_step_tokens);
  EXPECT_EQ(retry->scores, cold(prompt, 5)->scores);
}

TEST_F(Scheduling, WorkAheadGivesWayToARequestAndGoesOnAfterIt) {
  Rig rig(*engine, 64);
  const Tokens prompt = random_tokens(1000, 1);
  const auto ahead = std::make_shared<Recorder>();
  rig.scheduler.add({.prompt = prompt, .listener = ahead, .is_background = true});
  rig.scheduler.step();
  const auto other = rig.add(random_tokens(600, 2), 10);
  while (!other->outcome) rig.scheduler.step();
  EXPECT_EQ(rig.cache.match({prompt}).tokens, kPage);
  rig.finish();
  EXPECT_EQ(ahead->outcome->computed_tokens, prompt.size());
  EXPECT_EQ(rig.run(prompt, 5)->scores, cold(prompt, 5)->scores);
}

TEST_F(Scheduling, AReplyEndsWhereTheContextDoes) {
  const auto job = Rig(*engine, 2).run(random_tokens(100, 1), 32000);
  EXPECT_EQ(job->tokens.size(), (2 * kPage) - 100);
  EXPECT_EQ(job->outcome->finish_reason, FinishReason::kLength);
}

}  // namespace
}  // namespace reprise::testing
