#include "runtime/blend/blend.h"

#include <numeric>

#include "engine/native/native_engine.h"
#include "support/driver.h"
#include "support/property.h"
#include "support/recorder.h"

namespace reprise::testing {
namespace {

// In nats, between two jobs' first tokens.
float first_gap(const Recorder& a, const Recorder& b) {
  std::vector<float> logprobs(kTinyVocabulary);
  float gap = 0;
  for (const auto& [token, bits] : std::span(a.scores).first(kTinyVocabulary))
    logprobs[static_cast<size_t>(token)] = std::bit_cast<float>(bits);
  for (const auto& [token, bits] : std::span(b.scores).first(kTinyVocabulary))
    gap =
        std::max(gap, std::abs(logprobs[static_cast<size_t>(token)] - std::bit_cast<float>(bits)));
  return gap;
}

class Blending : public ::testing::Test {
 protected:
  static std::shared_ptr<Recorder> blend(Rig& rig, const Tokens& prompt, double share,
                                         const std::string& cache_namespace = "") {
    auto job = rig.add_blended(prompt, 2, share, cache_namespace);
    rig.finish();
    return job;
  }

  std::shared_ptr<Recorder> cold(const Tokens& prompt, size_t max_tokens = 2) const {
    return Rig(*engine, 64, false).run(prompt, max_tokens);
  }

  TinyFile model{{.type = GGML_TYPE_Q8_0, .layers = 3}};
  GgufFile file{model.path()};
  std::unique_ptr<Engine> engine = native::make_engine(file, 2);
  Tokens system = random_tokens(70, 1);
  Tokens first = random_tokens(200, 2);
  Tokens second = random_tokens(150, 3);
  Tokens question = Tokens(40, kEndTurn);
};

TEST_F(Blending, SwappedSourcesAreMovedToTheTokenAndTheShareIsComputed) {
  Rig rig(*engine, 64);
  rig.run(system + first + second + Tokens{kStartTurn}, 0);
  const Outcome outcome = *blend(rig, system + second + first + question, 0.2)->outcome;
  EXPECT_EQ(outcome.blended->moved_tokens, 350U);
  EXPECT_EQ(outcome.blended->recomputed_tokens, 70U);
  EXPECT_EQ(outcome.cached_tokens, 70U + 280);
  EXPECT_EQ(outcome.computed_tokens, 70U + 40 + 32);  // The question is computed twice.
}

// Its keys and values depend on nothing but the token and its position.
TEST_F(Blending, InAModelOfOneLayerMovingLosesNothingButRounding) {
  for (const char* architecture : {"llama", "qwen2", "qwen3"}) {
    const TinyFile flat({.architecture = architecture, .layers = 1});
    const GgufFile flat_file(flat.path());
    for (const native::Kernels* kernels : native::supported_kernels()) {
      for (const ggml_type type : {GGML_TYPE_I16, GGML_TYPE_F16, GGML_TYPE_Q8_0}) {
        const auto own = native::make_engine(flat_file, 1, type, *kernels);
        Rig rig(*own, 64);
        rig.run(system + first + second, 0);
        const Tokens prompt = system + second + first + question;
        const auto moved = blend(rig, prompt, 0);
        EXPECT_EQ(moved->outcome->computed_tokens, 40U);
        EXPECT_LT(first_gap(*moved, *rig.run(prompt, 1)), type == GGML_TYPE_Q8_0 ? 0.1 : 0.01)
            << architecture << kernels->name << type;
      }
    }
  }
}

TEST_F(Blending, ALargerShareComesCloserToTheExactAnswer) {
  Rig rig(*engine, 64);
  rig.run(system + first + second, 0);
  const Tokens prompt = system + second + first + question;
  const auto exact = cold(prompt);
  EXPECT_LT(first_gap(*blend(rig, prompt, 0.8), *exact),
            first_gap(*blend(rig, prompt, 0), *exact) / 2);
}

TEST_F(Blending, TheRestOfAConversationOutlastsAChangedLineAndItsNextTurnIsAHit) {
  Rig rig(*engine, 64);
  rig.run(system + Tokens(5, kStartTurn) + first + second, 0);
  const Tokens changed = system + Tokens(8, kResponseTag) + first + second + question;
  const auto turn = blend(rig, changed, 0.1);
  EXPECT_EQ(turn->outcome->computed_tokens, 8U + 35 + 40 + 32);
  const auto next = blend(rig, changed + turn->tokens + question, 0.1);
  EXPECT_EQ(next->outcome->computed_tokens, 1U + 40);
  EXPECT_TRUE(next->outcome->blended);
}

TEST_F(Blending, AnotherQuestionOnTheSameSourcesGetsTokensChosenForItself) {
  const Tokens prompt = system + second + first + Tokens(20, kEndTurn) + Tokens(20, kResponseTag);
  Rig rig(*engine, 64);
  Rig fresh(*engine, 64);
  for (Rig* each : {&rig, &fresh}) each->run(system + first + second, 0);
  blend(rig, system + second + first + question, 0.2);
  EXPECT_EQ(blend(rig, prompt, 0.2)->scores, blend(fresh, prompt, 0.2)->scores);
}

TEST_F(Blending, TheAttentionThatIsReportedSumsToOneForEachHeadAndLaterLayer) {
  constexpr size_t kBefore = 700;
  for (const ggml_type type : {GGML_TYPE_I16, GGML_TYPE_F16, GGML_TYPE_Q8_0}) {
    const auto own = native::make_engine(file, 2, type);
    Driver driver(*own, random_tokens(kBefore + 1, 1));
    driver.run(kBefore);
    std::vector<float> mass(kBefore);
    Slice last = driver.take(1);
    const BlendPass pass{.positions = {&kBefore, 1}, .attention_mass = mass};
    last.blend = &pass;
    own->step({&last, 1});
    // Less what the token pays to itself.
    EXPECT_NEAR(std::reduce(mass.begin(), mass.end()), 4 * 2 * 0.99, 4 * 2 * 0.01) << type;
  }
}

TEST_F(Blending, ASourceThatFirstCameAfterMovedOnesIsReusedToo) {
  Rig rig(*engine, 64);
  rig.run(system + first, 0);
  blend(rig, question + first + second + question, 0.1);
  EXPECT_GE(blend(rig, system + second + question, 0.1)->outcome->blended->moved_tokens, 150U);
}

TEST_F(Blending, NothingMovesBetweenNamespacesOrWithoutReuse) {
  for (const bool reuses : {true, false}) {
    Rig rig(*engine, 64, reuses);
    rig.run(system + first + second, 0);
    const Tokens prompt = system + second + first + question;
    const auto job = blend(rig, prompt, 0.1, reuses ? "another" : "");
    EXPECT_FALSE(job->outcome->blended);
    EXPECT_EQ(job->scores, cold(prompt)->scores);
  }
}

TEST_F(Blending, ABurstBlendsOnce) {
  Rig rig(*engine, 64);
  rig.run(system + first + second, 0);
  const Tokens prompt = system + second + first + question;
  rig.add_blended(prompt, 1, 0.2);
  EXPECT_EQ(blend(rig, prompt, 0.2)->outcome->computed_tokens, 1U);
}

TEST_F(Blending, InAnyTrafficExactJobsAndThoseThatRecomputeAllHaveTheBitsOfAColdRun) {
  size_t moved_in_full = 0;
  size_t moved_in_part = 0;
  const std::vector<Tokens> pieces{system, first, second, question, random_tokens(90, 4)};
  EXPECT_TRUE(rc::check([&] {
    Rig rig(*engine, any_of<size_t>({11, 14, 20, 40}));
    std::vector<std::tuple<Tokens, double, std::shared_ptr<Recorder>>> jobs;
    for (size_t count = any_in(2, 6); count > 0; --count) {
      Tokens prompt;
      for (size_t parts = any_in(1, 3); parts > 0; --parts) prompt = prompt + any_of(pieces);
      const auto share = any_of<double>({-1, 0, 0.3, 1, 1});
      const size_t length = any_in(0, 30);
      jobs.emplace_back(
          prompt, share,
          share < 0 ? rig.add(prompt, length) : rig.add_blended(prompt, length, share));
      for (size_t steps = any_of<size_t>({0, 2, 40}); steps > 0; --steps) rig.scheduler.step();
      if (any_in(0, 9) == 0) std::get<2>(any_of(jobs))->cancel();
    }
    rig.finish();
    for (const auto& [prompt, share, job] : jobs) {
      RC_ASSERT(job->outcome->finish_reason == FinishReason::kLength || job->cancelled());
      const std::optional<Blended>& blended = job->outcome->blended;
      RC_ASSERT(share >= 0 || !blended);
      if (share == 1 || !blended)
        RC_ASSERT(job->scores == cold(prompt, job->tokens.size())->scores);
      if (blended) (share == 1 ? moved_in_full : moved_in_part) += blended->moved_tokens;
    }
    RC_ASSERT(rig.cache.available_pages() == rig.cache.capacity_pages());
  }));
  EXPECT_GT(moved_in_full, 0U);
  EXPECT_GT(moved_in_part, 0U);
}

}  // namespace
}  // namespace reprise::testing
