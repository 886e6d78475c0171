// What every engine promises for every kind of model.
#include <gmock/gmock.h>

#include <fstream>
#include <list>

#include "base/error.h"
#include "engine/llama/footprint.h"
#include "engine/llama/llama_engine.h"
#include "engine/native/native_engine.h"
#include "engine/self_test.h"
#include "support/driver.h"
#include "support/gpu.h"
#include "support/property.h"
#include "support/recorder.h"

namespace reprise::testing {
namespace {

enum class Runner : uint8_t { kLlama, kNative, kCuda };

struct Subject {
  const char* name;
  const char* architecture;
  Runner runner = Runner::kLlama;
  ggml_type kv_type = GGML_TYPE_F16;

  bool is_ours() const { return runner != Runner::kLlama; }
  bool is_cuda() const { return runner == Runner::kCuda; }
};

std::ostream& operator<<(std::ostream& out, const Subject& subject) {
  return out << subject.name;
}

class Contract : public ::testing::TestWithParam<Subject> {
 protected:
  std::unique_ptr<Engine> open(size_t context = 8192) const {
    if (GetParam().is_cuda()) return make_cuda_engine(file);
    if (GetParam().is_ours()) return native::make_engine(file, 1);
    return llama::make_engine(file, {.kv_type = GetParam().kv_type, .context = context});
  }

  // These logits span about -4 to 4, and another sequence's state moves them by more than 1.
  static float rounding() {
    return GetParam().is_ours() ? 0 : (GetParam().kv_type == GGML_TYPE_F16 ? 0.1F : 0.3F);
  }

  // Whether a job was told the log-probabilities that its own tokens have in a run of their own.
  bool agrees_with_cold_run(const Tokens& prompt, const Recorder& job) const {
    const std::vector<float> logits = Driver(*reference, prompt + job.tokens).finish();
    float largest = 0;
    for (size_t at = 0; at < job.scores.size(); ++at) {
      const size_t first = at - (at % kTinyVocabulary);
      const float* row = &logits[((prompt.size() - 1) * kTinyVocabulary) + first];
      const auto error = [&](size_t index) {
        return std::bit_cast<float>(job.scores[index].second) - row[job.scores[index].first];
      };
      largest = std::max(largest, std::abs(error(at) - error(first)));
    }
    return largest < (2 * rounding()) + 1e-5;
  }

  // An emulated GPU is slow, so it gets a narrow model, and fewer and shorter trials.
  TinyFile model{{.architecture = GetParam().architecture,
                  .hidden_size = GetParam().is_cuda() ? 32U : 128U,
                  .heads = 2,
                  .kv_heads = 1,
                  .head_size = 64,
                  .window = 128}};
  GgufFile file{model.path()};
  std::unique_ptr<Engine> engine = open();
  std::unique_ptr<Engine> reference = open();
};

TEST_P(Contract, PassesItsSelfTest) {
  const SelfTest test = SelfTest::run(*engine);
  EXPECT_TRUE(test.restores);
  EXPECT_TRUE(test.shares_cells);
}

TEST_P(Contract, AFileThatChangesBeforeItsWeightsAreLoadedIsRefused) {
  const auto is_refused = ::testing::ThrowsMessage<Error>(::testing::HasSubstr("changed while"));
  const auto modified = std::filesystem::last_write_time(model.path());
  std::fstream(model.path()).seekp(-1000, std::ios::end) << "other weights";
  std::filesystem::last_write_time(model.path(), modified);
  EXPECT_THAT([&] { open(); }, is_refused);
  std::filesystem::resize_file(model.path(), 20'000);
  EXPECT_THAT([&] { open(); }, is_refused);
}

TEST_P(Contract, ARestoreGivesTheBitsOfASequenceThatNeverLeft) {
  for (const size_t length : {1, 63, 64, 100, 129, 700, 4100}) {
    if (GetParam().is_cuda() && length > 200) break;
    const auto logits_after = [&](bool leaves, bool forgets) {
      engine->forget();
      Driver driver(*engine, random_tokens(length + 80, length));
      driver.run(length / 2 + 1);
      driver.save();
      driver.run(length - (length / 2) - 1);
      driver.save();
      if (leaves) {
        driver.run(30);
        driver.leave();
        if (forgets) engine->forget();
        driver.come_back();
      }
      driver.run(1);
      return driver.finish();
    };
    const std::vector<float> stayed = logits_after(false, false);
    EXPECT_TRUE(same_bits(logits_after(true, true), stayed)) << "from pages at " << length;
    EXPECT_TRUE(same_bits(logits_after(true, false), stayed)) << "from the context at " << length;
    EXPECT_LE(
        largest_difference(Driver(*reference, random_tokens(length + 80, length)).finish(), stayed),
        rounding())
        << length;
  }
}

TEST_P(Contract, SequencesInOneBatchDoNotSeeEachOther) {
  std::list<Driver> drivers;
  for (size_t seed = 0; seed < 4; ++seed)
    drivers.emplace_back(*engine, random_tokens(100, 9) + random_tokens(300, seed));
  for (size_t step = 0; std::ranges::any_of(drivers, &Driver::remaining); ++step) {
    std::vector<Slice> slices;
    for (size_t count = step; Driver& driver : drivers) {
      if (driver.remaining() > 0)
        slices.push_back(
            driver.take(std::min(driver.remaining(), ++count % 3 == 0 ? 1 : count % 50 + 1)));
    }
    engine->step(slices);
    Driver& mover = *std::next(drivers.begin(), static_cast<ptrdiff_t>(step % 4));
    mover.save();
    mover.leave();
    mover.come_back();
  }
  for (size_t seed = 0; const Driver& driver : drivers) {
    EXPECT_LE(largest_difference(
                  driver.logits(),
                  Driver(*reference, random_tokens(100, 9) + random_tokens(300, seed++)).finish()),
              rounding());
  }
}

TEST_P(Contract, ARunningSequenceSharesNoCellsWithAnotherNamespace) {
  const Tokens tokens = random_tokens(300, 1);
  Driver driver(*engine, tokens);
  driver.finish();
  EXPECT_EQ(engine->shared_tokens({tokens}) > 0, engine->info().has_context);
  EXPECT_EQ(engine->shared_tokens({tokens, "other"}), 0U);
}

TEST_P(Contract, PagesAndCheckpointsAreThePlannedSize) {
  const Footprint planned = llama::measure(model.path(), GetParam().kv_type);
  const EngineInfo& info = engine->info();
  // libllama adds a position and an owner to each cell, and a few words for each layer.
  constexpr double kCellHeader = 32;
  EXPECT_NEAR(info.page.bytes, planned.token_bytes * info.page.tokens,
              kCellHeader * info.page.tokens);
  EXPECT_EQ(info.checkpoint.window, planned.checkpoint.window);
  EXPECT_NEAR(info.checkpoint.window_token_bytes, planned.checkpoint.window_token_bytes,
              kCellHeader);
  EXPECT_NEAR(info.checkpoint.fixed_bytes, planned.checkpoint.fixed_bytes, 256);
  EXPECT_EQ(info.checkpoint.needed(), std::string_view(GetParam().architecture) != "llama");
}

TEST_P(Contract, AnyTrafficInAnyMemoryGivesEachJobTheLogitsOfAColdRun) {
  const auto small = open(512);
  size_t cached = 0;
  expect_property(GetParam().is_cuda() ? 3 : 25, [&] {
    const size_t least = GetParam().is_ours() ? small->info().pages_to_reach(512) : 1;
    Rig rig(*small, any_in(least, least + 60));
    std::vector<std::pair<Tokens, std::shared_ptr<Recorder>>> jobs;
    for (size_t count = any_in(1, 8); count > 0; --count) {
      Tokens prompt;
      if (!jobs.empty() && any_in(0, 3) > 0) {
        const auto& [earlier, job] = any_of(jobs);
        prompt = earlier + job->tokens;
      }
      prompt.resize(std::min({any_in(0, 600), prompt.size(), size_t{300}}));
      prompt = prompt + random_tokens(any_in(prompt.empty() ? 1 : 0, 170), count);
      jobs.emplace_back(prompt, rig.add(prompt, any_in(0, 40)));
      for (size_t steps = any_of<size_t>({0, 1, 30}); steps > 0; --steps) rig.scheduler.step();
      if (any_in(0, 9) == 0) any_of(jobs).second->cancel();
    }
    rig.finish();
    for (const auto& [prompt, job] : jobs) {
      RC_ASSERT(job->outcome->error == std::string());
      RC_ASSERT(agrees_with_cold_run(prompt, *job));
      cached += job->outcome->cached_tokens;
    }
  });
  EXPECT_GT(cached, 0U);
}

TEST_P(Contract, TwentyConversationsUnderConstantEvictionKeepToTheirOwnState) {
  const EngineInfo& info = engine->info();
  Rig rig(*engine, 30 + (5 * ceil_div(info.checkpoint.most_bytes(), info.page.bytes)));
  std::vector<Tokens> histories;
  histories.reserve(20);
  for (size_t word = 0; word < 20; ++word)
    histories.push_back(random_tokens(70, 99) + random_tokens(20, word));
  size_t beyond_the_opening = 0;
  for (size_t turn = 0; turn < 40; ++turn) {
    const std::array<size_t, 2> pair = {turn / 2, (turn * 7 + 10) % 20};
    if (pair[0] == pair[1]) continue;
    const std::array jobs = {rig.add(histories[pair[0]], 4), rig.add(histories[pair[1]], 4)};
    rig.finish();
    for (size_t i = 0; i < 2; ++i) {
      EXPECT_TRUE(agrees_with_cold_run(histories[pair[i]], *jobs[i])) << turn;
      beyond_the_opening += jobs[i]->outcome->cached_tokens > 70 ? 1 : 0;
      histories[pair[i]] = histories[pair[i]] + jobs[i]->tokens + random_tokens(30, 1000);
    }
  }
  // Some conversations were found in the cache, and some had been evicted.
  EXPECT_GT(beyond_the_opening, 5U);
  EXPECT_LT(beyond_the_opening, 60U);
}

TEST_P(Contract, APromptThatLeavesAnotherAnywhereResumesNearbyWithTheRightState) {
  Rig rig(*engine, 4000);
  const Tokens first = random_tokens(1400, 1);
  rig.run(first, 1);
  for (const ptrdiff_t shared : {1300, 1030, 700, 530, 200, 70}) {
    const Tokens prompt = Tokens(first.begin(), first.begin() + shared) + random_tokens(5, 2);
    const auto job = rig.run(prompt, 3);
    EXPECT_GT(job->outcome->cached_tokens + (engine->info().saves_past_checkpoints ? 64 : 128),
              shared);
    EXPECT_TRUE(agrees_with_cold_run(prompt, *job)) << shared;
  }
}

TEST_P(Contract, ARepeatHasTheBitsOfItsColdRun) {
  Rig rig(*engine, 4000);
  const auto cold = rig.run(random_tokens(300, 1), 10);
  EXPECT_EQ(rig.run(random_tokens(300, 1), 10)->scores, cold->scores);
  rig.run(random_tokens(300, 2), 10);
  EXPECT_EQ(rig.run(random_tokens(300, 1), 10)->scores, cold->scores);
}

TEST_P(Contract, ARepeatAContinuationAndARetryComputeOnlyWhatIsNew) {
  Rig rig(*engine, 4000);
  const Tokens prompt = random_tokens(1500, 1);
  const auto cancelled = rig.add(prompt, 5);
  for (int step = 0; step < 2; ++step) rig.scheduler.step();
  cancelled->cancel();
  const auto retry = rig.run(prompt, 10);
  EXPECT_GT(cancelled->outcome->computed_tokens, 0U);
  EXPECT_EQ(cancelled->outcome->computed_tokens + retry->outcome->computed_tokens, 1500U);
  EXPECT_EQ(rig.run(prompt, 1)->outcome->computed_tokens, 1U);
  EXPECT_EQ(rig.run(prompt + retry->tokens + Tokens(7, 1), 1)->outcome->computed_tokens, 8U);
}

INSTANTIATE_TEST_SUITE_P(
    Engine, Contract,
    ::testing::Values(Subject{"NativeDense", "llama", Runner::kNative},
                      Subject{"NativeConvolution", "lfm2moe", Runner::kNative},
                      Subject{"NativeDeltaRule", "qwen35moe", Runner::kNative},
                      Subject{"NativeWindow", "gemma4e", Runner::kNative},
                      Subject{"NativeSinks", "gpt-oss", Runner::kNative},
                      Subject{"LlamaDense", "llama"}, Subject{"LlamaWindow", "gemma3"},
                      Subject{"LlamaHybrid", "lfm2"}, Subject{"LlamaRecurrent", "mamba"},
                      Subject{"LlamaWindowQ8", "gemma3", Runner::kLlama, GGML_TYPE_Q8_0}),
    ::testing::PrintToStringParamName());

#ifdef REPRISE_CUDA
INSTANTIATE_TEST_SUITE_P(Gpu, Contract,
                         ::testing::Values(Subject{"CudaDense", "llama", Runner::kCuda},
                                           Subject{"CudaDeltaRule", "qwen35moe", Runner::kCuda},
                                           Subject{"CudaWindow", "gpt-oss", Runner::kCuda}),
                         ::testing::PrintToStringParamName());
#endif

}  // namespace
}  // namespace reprise::testing
