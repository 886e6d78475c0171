#include <gtest/gtest.h>

#include "engine/native/native_engine.h"
#include "support/recorder.h"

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
  disk::Tier disk({folder.path(), SIZE_MAX, geometry_of(info)}, [] {});
  const std::array prompts = {random_tokens(40, 1), random_tokens(40, 2)};
  Tokens next;
  {
    // Both start, and there is no room for both to end.
    const size_t checkpoint = geometry_of(info).own_pages(0);
    Rig rig(
        *engine,
        std::max(2 * (info.pages_to_reach(64) + checkpoint), info.pages_to_reach(192) + checkpoint),
        true, &disk, 6);
    const std::array jobs = {add(rig, prompts[0], 150), add(rig, prompts[1], 150)};
    rig.finish();
    for (size_t i = 0; i < 2; ++i) EXPECT_EQ(jobs[i]->scores, cold(prompts[i], 150));
    const Outcome& outcome = *jobs[1]->outcome;
    EXPECT_GT(outcome.preemptions, 0U);
    EXPECT_GT(outcome.accepted_tokens, 0U);
    EXPECT_GT(outcome.drafted_tokens, outcome.accepted_tokens);
    next = prompts[1] + jobs[1]->tokens + Tokens{9};
  }
  Rig restarted(*engine, 400, true, &disk);
  for (const size_t from_disk : {189, 0}) {
    const auto job = add(restarted, next, 3);
    restarted.finish();
    EXPECT_EQ(job->outcome->disk_tokens, from_disk);
    EXPECT_GE(job->outcome->cached_tokens, 189U);
    EXPECT_EQ(job->scores, cold(next, 3));
  }
}

INSTANTIATE_TEST_SUITE_P(Scheduling, OnEachArchitecture, ::testing::ValuesIn(kNativeArchitectures),
                         [](const auto& test) { return test_name_of(test.param); });

}  // namespace
}  // namespace reprise::testing
