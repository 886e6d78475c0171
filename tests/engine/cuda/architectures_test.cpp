// What holds for each architecture of the cuda engine.
#include <gmock/gmock.h>

#include "engine/native/native_engine.h"
#include "support/driver.h"
#include "support/exactness.h"
#include "support/gpu.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

class OnTheGpu : public ::testing::TestWithParam<const char*> {};

TEST_P(OnTheGpu, LogitsAgreeWithTheCpus) {
  const TinyModel shape{.architecture = GetParam(), .window = 100};
  const TinyFile model(shape);
  const GgufFile file(model.path());
  const Tokens tokens = random_tokens(150, 2);
  const std::vector<float> differences =
      sorted_differences(Driver(*make_cuda_engine(file), tokens).finish(),
                         Driver(*native::make_engine(file, 1, GGML_TYPE_F16), tokens).finish());
  // Where two experts all but tie, rounding picks either.
  EXPECT_LT(differences[shape.has_experts() ? tokens.size() * 3 / 4 : tokens.size() - 1], 0.02F);
}

TEST_P(OnTheGpu, LogitsHaveTheSameBitsInAnyBatchesAfterRestoresAndWrongGuesses) {
  const TinyFile model({.architecture = GetParam(), .type = GGML_TYPE_Q4_0, .window = 40});
  const GgufFile file(model.path());
  const auto alone = make_cuda_engine(file);
  const auto engine = make_cuda_engine(file, {.cpu_moe = true}, {256, 64});
  expect_property(2, [&] { check_any_batches(*engine, *alone, 100); });
}

TEST_P(OnTheGpu, ASliceThatWantsOnlyItsLastLogitsGetsTheSameBits) {
  const TinyFile model({.architecture = GetParam()});
  expect_same_last_logits(*make_cuda_engine(GgufFile(model.path())), 6);
}

TEST_P(OnTheGpu, FusedMatricesGiveTheBitsOfSeparateOnes) {
  const auto logits = [](bool fuses) {
    const TinyFile model({.architecture = GetParam(), .type = GGML_TYPE_Q8_0, .fuses = fuses});
    return Driver(*make_cuda_engine(GgufFile(model.path())), random_tokens(5, 1)).finish();
  };
  EXPECT_TRUE(same_bits(logits(true), logits(false)));
}

INSTANTIATE_TEST_SUITE_P(CudaEngine, OnTheGpu, ::testing::ValuesIn(kNativeArchitectures),
                         [](const auto& test) { return test_name_of(test.param); });

TEST(CudaEngine, ATrimmedPageHoldsOnlyItsOwnTokens) {
  for (const char* architecture : {"llama", "deepseek2", "qwen4exp"}) {
    const TinyFile model({.architecture = architecture});
    expect_clean_trim(*make_cuda_engine(GgufFile(model.path())));
  }
}

TEST(CudaEngine, ADraftHeadAgreesWithTheCpusAndHasTheSameBitsAfterRestoresAndWrongGuesses) {
  const TinyFile model({.architecture = "qwen35", .has_draft_head = true});
  const GgufFile file(model.path());
  const auto engine = make_cuda_engine(file);
  expect_exact_head(*engine, *make_cuda_engine(file, {.draft_head = false}));
  const auto guess = [](Engine& own) {
    Driver driver(own, random_tokens(12, 1));
    driver.run(10);
    driver.ask_head(1);
    return driver.ask_head(2, 1);
  };
  EXPECT_LT(largest_difference(guess(*engine), guess(*native::make_engine(file, 1))), 0.02F);
}

TEST(CudaEngine, AttentionOfTrueSizesAgreesWithTheCpusWholeAndSplit) {
  // A latent with its rotated part is 576, and a sparse choice reaches into a second segment.
  for (const auto& [shape, length] :
       {std::pair{TinyModel{.architecture = "deepseek2", .heads = 20, .head_size = 544}, 24},
        {{.architecture = "qwen4exp", .layers = 3, .heads = 3, .kv_heads = 1, .head_size = 128},
         48},
        {{.architecture = "qwen4exp",
          .hidden_size = 32,
          .heads = 1,
          .kv_heads = 1,
          .sparse_budget = 512},
         560}}) {
    const TinyFile model(shape);
    const GgufFile file(model.path());
    const Tokens tokens = random_tokens(length, 1);
    const auto engine = make_cuda_engine(file);
    const auto last_logits = [&](Engine& own, size_t step) {
      Driver driver(own, tokens);
      while (driver.remaining() > 8) {
        Slice silent = driver.take(std::min(driver.remaining() - 8, own.info().max_step_tokens));
        silent.outputs = 0;
        own.step({&silent, 1});
      }
      while (driver.remaining() > 0) driver.run(step);
      return std::vector(driver.logits().end() - (8 * kTinyVocabulary), driver.logits().end());
    };
    const std::vector<float> together = last_logits(*engine, 8);
    EXPECT_TRUE(same_bits(together, last_logits(*engine, 1)));
    EXPECT_LT(sorted_differences(together,
                                 last_logits(*native::make_engine(file, 1, GGML_TYPE_F16), 8))[5],
              0.02F);
  }
}

TEST(CudaEngine, ASnapshotWithinAStepResumesWithTheSameBits) {
  for (const char* architecture : {"qwen35", "lfm2", "granitehybrid", "qwen4exp"}) {
    const TinyFile model({.architecture = architecture});
    const auto engine = make_cuda_engine(GgufFile(model.path()));
    expect_property(2, [&] { check_snapshots(*engine, 10); });
  }
}

}  // namespace
}  // namespace reprise::testing
