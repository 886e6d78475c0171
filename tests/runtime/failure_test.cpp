// A step that fails, on the real engines.
#include <gtest/gtest.h>

#include "engine/llama/llama_engine.h"
#include "engine/native/native_engine.h"
#include "support/recorder.h"

namespace reprise::testing {
namespace {

// Throws for a prompt that starts with `kResponseTag`, once the step has changed its sequences'
// state.
class FailingEngine final : public Engine {
 public:
  explicit FailingEngine(std::unique_ptr<Engine> inner) : inner_(std::move(inner)) {}

  const EngineInfo& info() const override { return inner_->info(); }
  size_t free_tokens() const override { return inner_->free_tokens(); }
  size_t shared_tokens(Prefix prefix) const override { return inner_->shared_tokens(prefix); }
  void move(PagePlace from, PagePlace to, size_t count) override { inner_->move(from, to, count); }
  std::unique_ptr<Sequence> resume(Prefix prefix, PageTable pages, PageTable checkpoint) override {
    return inner_->resume(prefix, pages, checkpoint);
  }

  void sample(std::span<Draw> draws) override { inner_->sample(draws); }
  void submit(std::span<const Slice> slices) override { inner_->submit(slices_ = slices); }

  void wait() override {
    inner_->wait();
    if (std::exchange(fails_once, false)) throw Error("a passing fault");
    for (const Slice& slice : slices_) {
      if (slice.position == 0 && slice.tokens.front() == kResponseTag) throw Error("no such luck");
    }
  }

  bool fails_once = false;

 private:
  std::unique_ptr<Engine> inner_;
  std::span<const Slice> slices_;
};

void expect_to_fail_alone(Rig& rig) {
  const auto doomed = rig.add({kResponseTag, 1, 2}, 5);
  rig.finish();
  EXPECT_EQ(doomed->outcome->finish_reason, FinishReason::kFailed);
  EXPECT_EQ(doomed->outcome->error, "no such luck");
}

TEST(AFailedStep, LeavesTheOtherJobsOfItsBatchTheirRepliesOnEveryKindOfModel) {
  const std::vector<std::pair<std::string, bool>> kinds = {
      {"llama", true},   {"gemma3", true}, {"qwen35", true}, {"llama", false},
      {"gemma3", false}, {"lfm2", false},  {"mamba", false}};
  for (const auto& [architecture, is_native] : kinds) {
    const TinyFile model({.architecture = architecture,
                          .hidden_size = 128,
                          .heads = 2,
                          .kv_heads = 1,
                          .head_size = 64,
                          .window = 128});
    const GgufFile file(model.path());
    FailingEngine engine(is_native ? native::make_engine(file, 1)
                                   : llama::make_engine(GgufFile(model.path()), {.context = 2048}));
    const std::array prompts = {random_tokens(50, 1), random_tokens(700, 2)};
    Rig rig(engine, 200);
    const std::array jobs = {rig.add(prompts[0], 12), rig.add(prompts[1], 3)};
    while (jobs[0]->tokens.size() < 2) rig.scheduler.step();
    expect_to_fail_alone(rig);

    for (size_t i = 0; i < jobs.size(); ++i) {
      const Recorder& job = *jobs[i];
      ASSERT_EQ(job.outcome->finish_reason, FinishReason::kLength)
          << architecture << job.outcome->error;
      EXPECT_EQ(job.outcome->preemptions, 1U) << architecture;
      // The last token's log-probabilities, beside those of a cold run.
      const Tokens before_last(job.tokens.begin(), job.tokens.end() - 1);
      const auto cold = Rig(engine, 200, false).run(prompts[i] + before_last, 1);
      const std::map<Token, uint32_t> expected(cold->scores.begin(), cold->scores.end());
      for (const auto& [token, bits] : std::span(job.scores).last(kTinyVocabulary)) {
        ASSERT_NEAR(std::bit_cast<float>(bits), std::bit_cast<float>(expected.at(token)),
                    is_native ? 0 : 0.2)
            << architecture;
      }
    }
  }
}

TEST(AFailedStep, IsTriedAgainAlsoForAJobThatRunsAlone) {
  const TinyFile model({.architecture = "qwen35"});
  FailingEngine engine(native::make_engine(GgufFile(model.path()), 1));
  Rig rig(engine, 200);
  const auto job = rig.add(random_tokens(50, 1), 12);
  while (job->tokens.size() < 2) rig.scheduler.step();
  engine.fails_once = true;
  rig.finish();
  EXPECT_EQ(job->outcome->preemptions, 1U);
  EXPECT_EQ(job->scores, Rig(engine, 200, false).run(random_tokens(50, 1), 12)->scores);
}

TEST(AFailedStep, LeavesABlendInItsBatchTheReplyThatItWouldHaveHad) {
  const TinyFile model({.type = GGML_TYPE_Q8_0, .layers = 3});
  const GgufFile file(model.path());
  FailingEngine engine(native::make_engine(file, 1));
  const auto blend = [&](bool fails) {
    Rig rig(engine, 64);
    rig.run(random_tokens(200, 1) + random_tokens(150, 2), 0);
    auto job = rig.add_blended(random_tokens(150, 2) + random_tokens(240, 1), 3, 0.3);
    if (fails) expect_to_fail_alone(rig);
    rig.finish();
    EXPECT_TRUE(job->outcome->blended);
    EXPECT_EQ(job->outcome->preemptions, fails ? 1U : 0U);
    return job;
  };
  EXPECT_EQ(blend(true)->scores, blend(false)->scores);
}

}  // namespace
}  // namespace reprise::testing
