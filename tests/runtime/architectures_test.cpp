#include <gtest/gtest.h>

#include <semaphore>
#include <set>

#include "engine/llama/llama_engine.h"
#include "engine/native/native_engine.h"
#include "support/recorder.h"
#include "support/slow_tier.h"

namespace reprise::testing {
namespace {

class OnEachArchitecture : public ::testing::TestWithParam<const char*> {};

TEST_P(OnEachArchitecture, ARequestHasTheBitsOfAColdRunAfterAReplyPreemptionDraftsAndARestart) {
  const TinyFile model({.architecture = GetParam(), .type = GGML_TYPE_Q8_0, .window = 70});
  const auto engine = native::make_engine(GgufFile(model.path()), 2);
  const EngineInfo& info = engine->info();
  const auto add = [](Rig& rig, const Tokens& prompt, size_t max_tokens) {
    auto recorder = std::make_shared<Recorder>();
    // With two likely tokens, a reply often repeats itself, and as often only seems to.
    rig.scheduler.add({prompt,
                       {.temperature = 4, .logit_bias = {{1, 100}, {2, 98}}, .top_logprobs = 5},
                       max_tokens,
                       recorder});
    return recorder;
  };
  const auto cold = [&](const Tokens& prompt, size_t max_tokens) {
    Rig rig(*engine, 400, false);
    const auto job = add(rig, prompt, max_tokens);
    rig.finish();
    return job->scores;
  };
  const TemporaryFolder folder;
  std::counting_semaphore answers(0);
  disk::Tier disk({folder.path(), SIZE_MAX, geometry_of(info)}, [&] { answers.release(); });
  const std::array prompts = {random_tokens(40, 1), random_tokens(40, 2)};
  Tokens next;
  {
    // Both start, and there is no room for both to end.
    const size_t checkpoint = geometry_of(info).own_pages(0);
    Rig rig(
        *engine,
        std::max(2 * (info.pages_to_reach(64) + checkpoint), info.pages_to_reach(192) + checkpoint),
        true, {&disk}, 6);
    const std::array jobs = {add(rig, prompts[0], 150), add(rig, prompts[1], 150)};
    // A job starts once the disk has answered it, and one could end while the other still waits.
    rig.scheduler.step();
    answers.acquire();
    answers.acquire();
    rig.finish();
    for (size_t i = 0; i < 2; ++i) EXPECT_EQ(jobs[i]->scores, cold(prompts[i], 150));
    const Outcome& outcome = *jobs[1]->outcome;
    EXPECT_GT(outcome.preemptions, 0U);
    EXPECT_GT(outcome.accepted_tokens, 0U);
    EXPECT_GT(outcome.drafted_tokens, outcome.accepted_tokens);
    next = prompts[1] + jobs[1]->tokens + Tokens{9};
  }
  Rig restarted(*engine, 400, true, {&disk});
  for (const size_t from_disk : {189, 0}) {
    const auto job = add(restarted, next, 3);
    restarted.finish();
    EXPECT_EQ(job->outcome->restored_tokens.at(0), from_disk);
    EXPECT_GE(job->outcome->cached_tokens, 189U);
    EXPECT_EQ(job->scores, cold(next, 3));
  }
}

TEST(Snapshots, GoToEachRequestOfAStepInTurnWhereMemoryIsShort) {
  const TinyFile model({.architecture = "qwen35"});
  const auto engine = native::make_engine(GgufFile(model.path()), 1);
  const Geometry geometry = geometry_of(engine->info());
  SlowTier tier(geometry);
  Rig rig(*engine, 3 * (1 + geometry.own_pages(0)), true, {&tier});
  for (size_t seed = 0; seed < 3; ++seed) {
    rig.scheduler.add({.prompt = random_tokens(60, seed),
                       .max_tokens = 2,
                       .listener = std::make_shared<Recorder>(),
                       .boundaries = {20, 40}});
  }
  while (!rig.scheduler.idle()) {
    rig.scheduler.step();
    tier.answer_all();
  }
  for (size_t seed = 0; seed < 3; ++seed) {
    std::future<Found> found = tier.look_up({.tokens = random_tokens(50, seed)});
    tier.answer_all();
    EXPECT_EQ(found.get().resumable, 40U) << seed;
  }
}

TEST(Snapshots, ThatFindNoRoomAreReported) {
  const TinyFile model({.architecture = "qwen35"});
  const auto engine = native::make_engine(GgufFile(model.path()), 1);
  EXPECT_EQ(Rig(*engine, 4).run(random_tokens(200, 1), 0)->outcome->unsaved_tokens, 200U);
}

TEST(ACheckpoint, ThatLeavesRamWhileATierIsAskedForMoreComesBackFromThatTier) {
  const TinyFile model({.architecture = "qwen35"});
  const auto engine = native::make_engine(GgufFile(model.path()), 1);
  SlowTier tier(geometry_of(engine->info()));
  Rig rig(*engine, 60, true, {&tier});
  const auto finish = [&] {
    for (; !rig.scheduler.idle(); tier.answer_all()) rig.scheduler.step();
  };
  const Tokens earlier = random_tokens(128, 1);
  rig.add(earlier, 0);
  finish();
  const auto job = rig.add(earlier + Tokens(20, 1), 1);
  rig.scheduler.step();
  ASSERT_EQ(tier.unanswered(), 1U);
  rig.cache.acquire({{}, "other"})
      ->reserve(rig.cache.available_pages() * engine->info().page.tokens);
  ASSERT_EQ(rig.cache.match({earlier}).tokens, 0U);
  finish();
  EXPECT_EQ(job->outcome->cached_tokens, earlier.size());
}

// What a tier gets of a prompt, if all pages held other bytes before.
std::set<std::vector<std::byte>> deposited(Engine& engine, std::byte stale, const Tokens& prompt,
                                           size_t boundary) {
  constexpr size_t kPages = 100;
  SlowTier tier(geometry_of(engine.info()));
  Rig rig(engine, kPages, true, {&tier});
  const std::vector bytes(engine.info().page.bytes, stale);
  for (size_t page = 0; page < kPages; ++page)
    rig.cache.store().upload(std::array{rig.cache.store().page(page)}, 0, bytes);
  rig.scheduler.add(
      {.prompt = prompt, .listener = std::make_shared<Recorder>(), .boundaries = {boundary}});
  while (!rig.scheduler.idle()) {
    rig.scheduler.step();
    tier.answer_all();
  }
  return {tier.entries().begin(), tier.entries().end()};
}

TEST(WhatGoesToTheTiers, HoldsNothingOfOtherText) {
  // Here a page has more room than its layers need.
  const TinyFile model({.architecture = "gemma4moe", .window = 70});
  const GgufFile file(model.path());
  for (const ggml_type type : {GGML_TYPE_I16, GGML_TYPE_F16, GGML_TYPE_Q8_0}) {
    const auto engine = native::make_engine(file, 1, type);
    const Tokens start = random_tokens(75, 1);
    const auto first = deposited(*engine, std::byte{1}, start + Tokens(30, 1), start.size());
    EXPECT_EQ(deposited(*engine, std::byte{2}, start + Tokens(30, 1), start.size()), first);

    // The checkpoint at the boundary is the same whatever follows it in its last block.
    const auto other = deposited(*engine, std::byte{1}, start + Tokens(30, 2), start.size());
    const size_t in_both = std::ranges::count_if(other, [&](const auto& entry) {
      return entry.size() == engine->info().checkpoint.bytes_at(start.size()) &&
             first.contains(entry);
    });
    EXPECT_EQ(in_both, 1U) << ggml_type_name(type);
  }
  const TinyFile dense;
  const auto fallback = llama::make_engine(GgufFile(dense.path()), {.context = 512});
  const auto first = deposited(*fallback, std::byte{1}, random_tokens(75, 1), 1);
  fallback->forget();
  EXPECT_EQ(deposited(*fallback, std::byte{2}, random_tokens(75, 1), 1), first);
}

INSTANTIATE_TEST_SUITE_P(Scheduling, OnEachArchitecture, ::testing::ValuesIn(kNativeArchitectures),
                         [](const auto& test) { return test_name_of(test.param); });

}  // namespace
}  // namespace reprise::testing
